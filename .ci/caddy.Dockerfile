# A stand-in for Caddy's image, from Debian's packages, since CI reaches no image registry.
FROM stand-in
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends caddy busybox \
    && ln -s /bin/busybox /usr/local/bin/wget
