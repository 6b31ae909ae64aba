# The default training image with what NCCL needs for InfiniBand and RoCE. From the repository's root:
#   docker build --file images/rdma.Dockerfile --tag training-rdma .
ARG BASE=pytorch/pytorch:2.14.1-cuda12.6-cudnn9-runtime
FROM ${BASE}
# The distribution keeps only the newest version of each.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ibverbs-providers libibverbs1 \
    && rm -rf /var/lib/apt/lists/*
USER 1000
