# Shared by the scripts that set up the other engines and the cgroup v2 guest.

export PATH=$PATH:/usr/sbin:/sbin
engines=${TFJOBS_TEST_ENGINES_DIR:-/var/tmp/tfjobs-test-engines}
docker_26=$engines/docker-26-programs
user=tfjobs-test

install_packages() {
  [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u)" = installed ] && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=600 \
    --no-install-recommends --no-remove --no-upgrade "$@"
}

# Docker 26 is in Debian 13. It is unpacked and not installed, so the machine keeps its own Docker.
unpack_docker_26() {
  [ -d "$docker_26" ] && return
  local state mirror package
  state=$(mktemp -d -p "$engines")
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mkdir -p "$state"/{lists/partial,none}
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
    >"$state/sources.list"
  local apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::State::status=/dev/null
    -o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts="$state/none"
    -o Dir::State::lists="$state/lists" -o Dir::Cache="$state")
  "${apt[@]}" update
  (cd "$state" && "${apt[@]}" download docker.io containerd)
  for package in "$state"/*.deb; do dpkg -x "$package" "$state/programs"; done
  mv "$state/programs" "$docker_26"
  rm -r "$state"
}

# Builds, on the engine that DOCKER_HOST names, an image that has all the worker needs but no
# TensorFlow. As a ready `image` it lacks nothing, so tfjobs can build on it without an index.
small_image=tfjobs-test-small
build_small_image() {
  docker image inspect "$small_image" >/dev/null 2>&1 && return
  local adapt=${BASH_SOURCE[0]%/*}/../../Dockerfile.adapt
  # Checkpoints need NumPy.
  echo 'RUN python3 -m pip install --break-system-packages --no-cache-dir numpy==2.4.6' |
    cat "$adapt" - | DOCKER_BUILDKIT=0 docker build -q --network host \
    --build-arg BASE_IMAGE=tfjobs-test-base -t "$small_image" -
}
