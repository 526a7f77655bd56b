# A Slurm node for KubeCluster. berth supplies the configuration, the munge key and the start script.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
FROM ${BASE_IMAGE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends munge slurm-client slurmctld slurmd \
    && rm -rf /var/lib/apt/lists/* /etc/munge/munge.key
