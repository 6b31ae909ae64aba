- id: torchgang-check
  name: torchgang check
  description: Finds what would keep training manifests, Runs and kustomizations from training.
  language: python
  # The whole tree and not the changed files: a Job's Service may be in another file, and a patch means nothing alone.
  entry: torchgang check
  args: [.]
  pass_filenames: false
  files: '(?i)\.(ya?ml|json)([-._]\w+)?$'
