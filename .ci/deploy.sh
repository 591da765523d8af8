#!/usr/bin/env bash
# Checks deploy/ with each format's own tool, and against the options of the binary named.
set -euo pipefail
gpulane=$(realpath "$1")
cd "$(dirname "$0")/../deploy"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Reads one command line for gpulane from each line, and fails if there is none.
accepts() {
    local words count=0
    while read -ra words; do
        "$gpulane" "${words[@]}" --help >/dev/null
        count=$((count + 1))
    done
    ((count))
}

# The image is built from what .dockerignore leaves, which must be every source.
diff /dev/null <(git -C .. ls-files --cached --ignored --exclude-from .dockerignore)
# Debian's packages are not pinned (DL3008), since its mirrors keep only the latest of each.
hadolint --ignore DL3008 Dockerfile

kustomize build kubernetes >"$scratch/kubernetes.yaml"
kubernetes-validate --strict "$scratch/kubernetes.yaml"
yq -r '.spec.template.spec.containers[]?.args | join(" ")' "$scratch/kubernetes.yaml" | accepts
# There is no schema for KEDA here, but each worker must be the target of one of its objects.
diff <(yq -r 'select(.kind == "Deployment").metadata.name' "$scratch/kubernetes.yaml" | grep worker) \
    <(yq -r 'select(.kind == "ScaledObject").spec.scaleTargetRef.name' "$scratch/kubernetes.yaml")
yq -y -s '{groups: [{name: "scaling", rules: [
    .[].spec.triggers[]?.metadata.query | {record: "query", expr: .}]}]}' \
    "$scratch/kubernetes.yaml" >"$scratch/queries.yml"
promtool check rules --lint none "$scratch/queries.yml"

POSTGRES_PASSWORD=check docker-compose --profile nvidia -f compose.yaml config --quiet
yq -r '.services[].command // empty | join(" ")' compose.yaml | accepts

for unit in systemd/*.service; do
    sed "s|/usr/local/bin/gpulane|$gpulane|" "$unit" >"$scratch/${unit##*/}"
done
# It exits 0 after a warning, such as for a misspelt key.
complaints=$(systemd-analyze verify "$scratch"/*.service 2>&1) || complaints+=" (failed)"
[[ -z $complaints ]] || { echo "$complaints" >&2; exit 1; }
sed -n 's|^ExecStart=[^ ]* \(.*\) [$].*|\1|p' systemd/*.service | accepts

root=$scratch/root
mkdir -p "$root"/{etc/tmpfiles.d,var/tmp}
systemd-sysusers --root "$root" - <systemd/sysusers.conf 2>/dev/null
grep -q '^render:.*gpulane-worker' "$root/etc/group"

# A cleaner that deletes everything in /var/tmp leaves the locks.
echo 'd /var/tmp - - - 0' >"$root/etc/tmpfiles.d/cleaner.conf"
sed "s/ root root / $(id -u) $(id -g) /" systemd/tmpfiles.conf >"$root/etc/tmpfiles.d/gpulane.conf"
systemd-tmpfiles --root "$root" --create
touch -d yesterday "$root"/var/tmp/{litter,gpulane/gpu.lock}
sleep 0.1
systemd-tmpfiles --root "$root" --clean
[[ -e $root/var/tmp/gpulane/gpu.lock && ! -e $root/var/tmp/litter ]]
[[ $(stat -c %a "$root/var/tmp/gpulane") == 1777 ]]
