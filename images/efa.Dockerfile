# The default training image with Libfabric and AWS's plugin for NCCL. From the repository's root:
#   docker build --file images/efa.Dockerfile --tag training-efa .
ARG BASE=pytorch/pytorch:2.14.1-cuda12.6-cudnn9-runtime
FROM ${BASE}
ARG EFA_VERSION=1.49.0
ADD https://efa-installer.amazonaws.com/aws-efa-installer-${EFA_VERSION}.tar.gz /tmp/efa.tar.gz
# The kernel module and the limits are the node's business. The installer works only from its own directory.
# hadolint ignore=DL3003
RUN tar --extract --file /tmp/efa.tar.gz --directory /tmp \
    && apt-get update \
    && cd /tmp/aws-efa-installer \
    && ./efa_installer.sh -y --skip-kmod --skip-limit-conf --no-verify \
    && rm -rf /tmp/aws-efa-installer /tmp/efa.tar.gz /var/lib/apt/lists/*
# The plugin opens CUDA's runtime by a name that PyTorch's packages do not give it.
RUN ln --symbolic "$(find /usr/local/lib -name 'libcudart.so.*' -print -quit)" /opt/amazon/ofi-nccl/lib/libcudart.so \
    && test -e /opt/amazon/ofi-nccl/lib/libcudart.so \
    && test -e /opt/amazon/ofi-nccl/lib/libnccl-net-ofi.so
ENV LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib:$LD_LIBRARY_PATH
USER 1000
