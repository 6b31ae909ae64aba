# Written by `make generate`, since Kustomize cannot list a directory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

generatorOptions:
  annotations:
    # Python's own "${" and "$$" are not Flux's variables.
    kustomize.toolkit.fluxcd.io/substitute: disabled

configMapGenerator:
  - name: code
    options:
      labels: {torchgang.dev/role: code}
    files:
      - train.py
      - classifier/data.py
      - classifier/download.py
      - classifier/hardware.py
      - classifier/image_folder.py
      - classifier/learner.py
      - classifier/metrics.py
      - classifier/models.py
      - classifier/muon.py
      - classifier/params.py
      - classifier/published.py
      - classifier/results.py
      - classifier/sources.py
      - classifier/splits.py
  - name: launcher
    options:
      labels: {torchgang.dev/role: launcher}
    files:
      - launcher/__init__.py
      - launcher/__main__.py
      - launcher/agent.py
      - launcher/caches.py
      - launcher/cost.py
      - launcher/definition.py
      - launcher/experiment.py
      - launcher/flush.py
      - launcher/hold.py
      - launcher/main.py
      - launcher/memory.py
      - launcher/metrics.py
      - launcher/narrator.py
      - launcher/network.py
      - launcher/notify.py
      - launcher/packages.py
      - launcher/pip_options.py
      - launcher/record.py
      - launcher/requirements.py
      - launcher/settings.py
      - launcher/source.py
      - launcher/starts.py
      - launcher/store.py
      - launcher/transfer.py
      - launcher/variables.py
      - launcher/shipped.json
  - name: pod-gang
    options:
      labels: {torchgang.dev/role: launcher}
    files:
      - torchgang_gang/__init__.py
      - torchgang_gang/agent_state.py
      - torchgang_gang/budgets.py
      - torchgang_gang/connection.py
      - torchgang_gang/coordinator.py
      - torchgang_gang/election.py
      - torchgang_gang/event_loop.py
      - torchgang_gang/exits.py
      - torchgang_gang/keeper.py
      - torchgang_gang/leader.py
      - torchgang_gang/link.py
      - torchgang_gang/members.py
      - torchgang_gang/protocol.py
      - torchgang_gang/replicas.py
      - torchgang_gang/settings.py
      - torchgang_gang/stalls.py
      - torchgang_gang/wording.py
  - name: pod-workers
    options:
      labels: {torchgang.dev/role: launcher}
    files:
      - torchgang_workers/__init__.py
      - torchgang_workers/environment.py
      - torchgang_workers/failures.py
      - torchgang_workers/fence.py
      - torchgang_workers/files.py
      - torchgang_workers/gpus.py
      - torchgang_workers/hook.py
      - torchgang_workers/mpi.py
      - torchgang_workers/output.py
      - torchgang_workers/processes.py
      - torchgang_workers/results.py
      - torchgang_workers/resume.py
      - torchgang_workers/runner.py
      - torchgang_workers/save_watcher.py
      - torchgang_workers/saves.py
      - torchgang_workers/script_files.py
      - torchgang_workers/stacks.py
      - torchgang_workers/tensorflow.py
      - torchgang_workers/warm.py
      - torchgang_workers/warm_imports.py
      - torchgang_workers/warm_ranks.py
      - torchgang_workers/warm_script.py
      - torchgang_workers/warm_server.py
      - torchgang_workers/working_folder.py
  - name: loop
    options:
      labels: {torchgang.dev/role: loop}
    files:
      - torchgang_loop/__init__.py
      - torchgang_loop/batch_shards.py
      - torchgang_loop/batches.py
      - torchgang_loop/calls.py
      - torchgang_loop/compare.py
      - torchgang_loop/driver.py
      - torchgang_loop/exact.py
      - torchgang_loop/folder_use.py
      - torchgang_loop/huggingface.py
      - torchgang_loop/iterator.py
      - torchgang_loop/lightning.py
      - torchgang_loop/loaders.py
      - torchgang_loop/loop.py
      - torchgang_loop/mistakes.py
      - torchgang_loop/order.py
      - torchgang_loop/parallel.py
      - torchgang_loop/profiling.py
      - torchgang_loop/replay.py
      - torchgang_loop/reports.py
      - torchgang_loop/streams.py
      - torchgang_loop/tensorboard.py
      - torchgang_loop/tree_sum.py
  - name: pod-checkpoint
    options:
      labels: {torchgang.dev/role: loop}
    files:
      - torchgang_checkpoint/__init__.py
      - torchgang_checkpoint/control_group.py
      - torchgang_checkpoint/exchange.py
      - torchgang_checkpoint/export.py
      - torchgang_checkpoint/first_weights.py
      - torchgang_checkpoint/flat_shards.py
      - torchgang_checkpoint/gradients.py
      - torchgang_checkpoint/layout.py
      - torchgang_checkpoint/old_formats.py
      - torchgang_checkpoint/parts.py
      - torchgang_checkpoint/reader.py
      - torchgang_checkpoint/saver.py
      - torchgang_checkpoint/settings.py
      - torchgang_checkpoint/state.py
      - torchgang_checkpoint/storage.py
      - torchgang_checkpoint/targets.py
      - torchgang_checkpoint/tensors.py
      - torchgang_checkpoint/values.py
      - torchgang_checkpoint/vote.py
  - name: pod-trainers
    options:
      labels: {torchgang.dev/role: loop}
    files:
      - torchgang_trainers/__init__.py
      - torchgang_trainers/attachment.py
      - torchgang_trainers/deepspeed_state.py
      - torchgang_trainers/generators.py
      - torchgang_trainers/hooks.py
      - torchgang_trainers/lightning_data.py
      - torchgang_trainers/lightning_state.py
      - torchgang_trainers/lightning_training.py
      - torchgang_trainers/transformers_data.py
      - torchgang_trainers/transformers_state.py
      - torchgang_trainers/transformers_training.py
  - name: pod-runtime
    options:
      labels: {torchgang.dev/role: pod-runtime}
    files:
      - torchgang_runtime/__init__.py
      - torchgang_runtime/checkpoints.py
      - torchgang_runtime/codec.py
      - torchgang_runtime/contract.py
      - torchgang_runtime/events.py
      - torchgang_runtime/latest_metrics.py
      - torchgang_runtime/lease.py
      - torchgang_runtime/log.py
      - torchgang_runtime/log_files.py
      - torchgang_runtime/placeholders.py
      - torchgang_runtime/progress.py
      - torchgang_runtime/snapshots.py
      - torchgang_runtime/stored_status.py
      - torchgang_runtime/volume.py
