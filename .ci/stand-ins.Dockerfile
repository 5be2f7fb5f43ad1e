# Stand-ins for two base images, from Debian's packages, since CI reaches no image registry.
FROM stand-in AS caddy
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends caddy busybox \
    && ln -s /bin/busybox /usr/local/bin/wget

FROM stand-in AS bootstrap
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends mmdebstrap
# CI's mirror has a snapshot of unstable, whose signature is good but whose date has passed.
RUN mmdebstrap --mode=root --variant=apt --aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt=force-unsafe-io \
    unstable /unstable "$(awk '{ print $2; exit }' /etc/apt/sources.list)"

FROM scratch AS debian
COPY --from=bootstrap /unstable /
