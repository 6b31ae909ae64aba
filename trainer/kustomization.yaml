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
      - data.py
      - download.py
      - hardware.py
      - image_folder.py
      - learner.py
      - metrics.py
      - models.py
      - muon.py
      - params.py
      - published.py
      - results.py
      - sources.py
      - splits.py
      - train.py
  - name: launcher
    options:
      labels: {torchgang.dev/role: launcher}
    files:
      - launcher/__init__.py
      - launcher/__main__.py
      - launcher/agent.py
      - launcher/agent_election.py
      - launcher/agent_link.py
      - launcher/agent_state.py
      - launcher/agent_status.py
      - launcher/connection.py
      - launcher/coordinator.py
      - launcher/coordinator_budgets.py
      - launcher/coordinator_lease.py
      - launcher/coordinator_members.py
      - launcher/coordinator_stalls.py
      - launcher/event_loop.py
      - launcher/exits.py
      - launcher/gpus.py
      - launcher/leader.py
      - launcher/log.py
      - launcher/log_files.py
      - launcher/main.py
      - launcher/protocol.py
      - launcher/record.py
      - launcher/record_cost.py
      - launcher/record_definition.py
      - launcher/results.py
      - launcher/resume.py
      - launcher/settings.py
      - launcher/whole_files.py
      - launcher/wording.py
      - launcher/working_folder.py
      - launcher/shipped.json
  - name: launcher-workers
    options:
      labels: {torchgang.dev/role: launcher}
    files:
      - launcher/runner.py
      - launcher/runner_environment.py
      - launcher/runner_failures.py
      - launcher/runner_hook.py
      - launcher/runner_mpi.py
      - launcher/runner_output.py
      - launcher/runner_processes.py
      - launcher/runner_stacks.py
      - launcher/runner_tensorflow.py
      - launcher/runner_warm.py
      - launcher/setup_experiment.py
      - launcher/setup_network.py
      - launcher/setup_packages.py
      - launcher/setup_pip_options.py
      - launcher/setup_requirements.py
      - launcher/setup_shell.py
      - launcher/setup_source.py
      - launcher/setup_variables.py
      - launcher/warm_ranks.py
      - launcher/warm_script.py
      - launcher/warm_server.py
  - name: loop
    options:
      labels: {torchgang.dev/role: loop}
    files:
      - torchgang_loop/__init__.py
      - torchgang_loop/batch_shards.py
      - torchgang_loop/batches.py
      - torchgang_loop/calls.py
      - torchgang_loop/checkpoints.py
      - torchgang_loop/compare.py
      - torchgang_loop/control_group.py
      - torchgang_loop/errors.py
      - torchgang_loop/exact.py
      - torchgang_loop/fence.py
      - torchgang_loop/first_weights.py
      - torchgang_loop/folder_use.py
      - torchgang_loop/gradients.py
      - torchgang_loop/huggingface.py
      - torchgang_loop/iterator.py
      - torchgang_loop/lightning.py
      - torchgang_loop/loaders.py
      - torchgang_loop/loop.py
      - torchgang_loop/order.py
      - torchgang_loop/parts.py
      - torchgang_loop/profiling.py
      - torchgang_loop/progress.py
      - torchgang_loop/reports.py
      - torchgang_loop/shard_files.py
      - torchgang_loop/shards.py
      - torchgang_loop/state.py
      - torchgang_loop/tensorboard.py
      - torchgang_loop/tree_sum.py
      - torchgang_loop/values.py
      - torchgang_loop/volume.py
      - torchgang_loop/vote.py
      - torchgang_loop/writer.py
  - name: pod-runtime
    options:
      labels: {torchgang.dev/role: pod-runtime}
    files:
      - torchgang_runtime/__init__.py
      - torchgang_runtime/codec.py
      - torchgang_runtime/contract.py
      - torchgang_runtime/events.py
      - torchgang_runtime/latest_metrics.py
      - torchgang_runtime/lease.py
      - torchgang_runtime/placeholders.py
      - torchgang_runtime/progress.py
      - torchgang_runtime/stored_status.py
      - torchgang_runtime/volume.py
