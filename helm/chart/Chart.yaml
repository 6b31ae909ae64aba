apiVersion: v2
name: torchgang
description: A distributed training run. Its values are a Run's spec, which the post-renderer torchgang-helm expands.
version: 0.3.0
