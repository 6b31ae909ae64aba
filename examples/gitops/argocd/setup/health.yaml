# Argo CD would show a failed JobSet, TrainJob or VolcanoJob as Healthy, and also a Job from when Kueue admits it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.jobset.x-k8s.io_JobSet: &by-conditions |
    local true_ones = {}
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.status == "True" then
        true_ones[condition.type] = condition.message or ""
      end
    end
    if true_ones.Failed then
      return {status = "Degraded", message = true_ones.Failed}
    elseif true_ones.Completed or true_ones.Complete then
      return {status = "Healthy", message = "finished"}
    elseif true_ones.Suspended then
      return {status = "Suspended", message = true_ones.Suspended}
    end
    return {status = "Progressing", message = "not finished yet"}
  resource.customizations.health.batch_Job: *by-conditions
  resource.customizations.health.trainer.kubeflow.org_TrainJob: *by-conditions
  resource.customizations.health.batch.volcano.sh_Job: |
    local state = (obj.status or {}).state or {}
    local by_phase = {Completed = "Healthy", Failed = "Degraded", Terminated = "Degraded", Aborted = "Suspended"}
    return {status = by_phase[state.phase or ""] or "Progressing", message = state.message or state.phase}
