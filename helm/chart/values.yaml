# The values are a Run's `spec`, with the Run's own defaults: docs/run-reference.md.
#
# platform: gke
# nodes: 4
# gpu: {count: 8, type: h100}
# code: {dir: src, entrypoint: train.py}   # from the directory in which you run helm
# params: {epochs: 30}
{}
