#!/bin/sh
# Replaces the workers and gateways of a running Compose project, with no pause in its calls: it builds the images,
# starts as many new containers beside the old ones, and stops the old ones once all of the new ones are healthy.
#
# Its arguments are those that you give `docker compose`:  deploy/upgrade.sh -f compose.yaml -f deploy/compose.sip.yaml
# shellcheck disable=SC2046,SC2086 # Lists of services and of containers are split into words on purpose.
set -eu

# Prints how many arguments it has.
count() { echo $#; }

# Stops containers as Compose would, with time to drain, and removes them.
retire() { [ $# -eq 0 ] || { docker stop "$@" && docker rm "$@"; } >/dev/null; }

running=$(docker compose "$@" ps --services)
# Workers come first, so that a new gateway never meets only old ones.
services=$(echo "$running" | grep -E '^(.*-)?worker$'; echo "$running" | grep -x gateway) || {
  echo "No gateway is running, so there is nothing to upgrade. Use 'docker compose up'." >&2
  exit 1
}
docker compose "$@" build $services
old=$(docker compose "$@" ps --all --quiet $services)

# Whatever ends this script before the old containers are told to stop, they serve on alone.
roll_back() {
  new=$(docker compose "$@" ps --all --quiet $services | grep -vxF "$old" || :)
  for container in $new; do docker logs --tail 10 "$container" >&2 || :; done
  retire $new
  echo "The upgrade did not finish. The new containers are removed, and the old ones serve on." >&2
}
trap 'roll_back "$@"' EXIT
trap 'exit 1' HUP INT TERM

for service in $services; do
  replicas=$(count $(docker compose "$@" ps --all --quiet "$service"))
  docker compose "$@" up --detach --wait --no-deps --no-recreate --scale "$service=$((2 * replicas))" "$service"
done

trap - EXIT
echo "The new containers are healthy. The old ones now hand their calls over."
retire $old

for service in $(echo "$running" | grep -vxF "$services"); do
  wanted=$(docker compose "$@" config --hash "$service")
  present=$(docker compose "$@" ps --format '{{.Label "com.docker.compose.config-hash"}}' "$service")
  [ "$wanted" = "$service $present" ] ||
    echo "The settings of $service have changed too. 'docker compose up --no-deps $service' applies them, with a pause."
done
