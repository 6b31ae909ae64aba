# Helm 4 takes a post-renderer only as a plugin. It has the program's name, so the flag is the same as in Helm 3.
apiVersion: v1
type: postrenderer/v1
name: torchgang-helm
version: 0.3.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: torchgang-helm
