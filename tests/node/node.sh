#!/usr/bin/env bash
# Builds and boots a Kubernetes node: a QEMU guest with containerd, the kubelet and kube-proxy.
#   node.sh build DIR KUBE_BIN        makes the guest's disk and a Debian base image, unless DIR has them
#   node.sh image DIR PROJECT TAG     builds PROJECT/Dockerfile into DIR/images/TAG.tar
#   node.sh boot DIR API_PORT TUNNEL  runs the guest, which joins the API server on that port of the host's loopback
# It needs root, and Debian's qemu-system-x86, mmdebstrap, buildah, socat and e2fsprogs.
set -euo pipefail
mkdir -p "$2/images"
DIR=$(cd "$2" && pwd -P)
BUILDAH="buildah --root $DIR/storage --runroot $DIR/buildah --storage-driver vfs"

debian() {  # folder, release, packages
  [ -e "$DIR/$1.complete" ] && return
  rm -rf "${DIR:?}/$1"
  mmdebstrap --variant=apt --include="$3" "$2" "$DIR/$1"
  touch "$DIR/$1.complete"
}

to_image() {  # folder, name, entry point
  local container
  container=$($BUILDAH from scratch)
  $BUILDAH add -q "$container" "$1" /
  $BUILDAH config --env PATH=/usr/local/bin:/usr/bin:/bin --entrypoint "$3" "$container"
  $BUILDAH commit -q --rm "$container" "$2"
}

build() {
  [ -e "$DIR/disk" ] && return
  debian guest bookworm linux-image-amd64,initramfs-tools,containerd,runc,containernetworking-plugins,iptables,nftables,conntrack,iproute2,kmod,catatonit,procps,openssl,util-linux,mount,socat
  debian base trixie python3,python3-venv,ca-certificates
  # Like the official Python images, the base has no bytecode. The rest would only slow down each import of an image.
  find "$DIR/base" -name __pycache__ -prune -exec rm -r {} +
  rm -rf "$DIR"/base/usr/share/{doc,man,locale,info}
  to_image "$DIR/base" localhost/base '[]'
  mkdir -p "$DIR/pause" "$DIR/guest/share" "$DIR/guest/images"
  cp "$DIR/guest/usr/bin/catatonit" "$DIR/pause/"
  to_image "$DIR/pause" localhost/pause '["/catatonit", "-P"]'
  rm -f "$DIR/guest/pause.tar"
  $BUILDAH push -q localhost/pause "docker-archive:$DIR/guest/pause.tar:localhost/pause:1"
  cp -L "$1/kubelet" "$1/kube-proxy" "$DIR/guest/usr/local/bin/"
  printf '#!/bin/bash\nmount -t 9p -o trans=virtio,msize=512000 share /share\nexec bash /share/guest.sh\n' >"$DIR/guest/start"
  chmod +x "$DIR/guest/start"
  mke2fs -qF -t ext4 -d "$DIR/guest" "$DIR/disk.partial" 8G
  mv "$DIR/disk.partial" "$DIR/disk"
}

image() {  # project, tag
  # pip gets the host's authorities, for a network that inspects TLS.
  $BUILDAH build --isolation chroot --network host --pull-never --build-arg BASE=localhost/base \
    -v /etc/ssl/certs:/etc/ssl/certs:ro -t admission-proxy:building "$1"
  rm -f "$DIR/images/partial"
  $BUILDAH push -q admission-proxy:building "docker-archive:$DIR/images/partial:docker.io/library/admission-proxy:$2"
  $BUILDAH rmi admission-proxy:building
  mv "$DIR/images/partial" "$DIR/images/$2.tar"
}

boot() {  # the API server's port, the tunnel's port
  # With restrict=on the guest can reach the API server and nothing else, and only the tunnel leads in.
  local network="user,model=virtio-net-pci,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:$2-:8131"
  network+=",guestfwd=tcp:10.0.2.100:$1-cmd:socat - TCP:127.0.0.1:$1"
  exec ${QEMU:-qemu-system-x86_64} -accel tcg -cpu Nehalem -smp 2 -m 4G -nic "$network" -display none \
    -no-reboot -monitor none -serial stdio -kernel "$DIR"/guest/boot/vmlinuz-* -initrd "$DIR"/guest/boot/initrd.img-* \
    -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off init=/start" \
    -drive "file=$DIR/disk,format=raw,if=virtio,snapshot=on" \
    -virtfs "local,path=$DIR/run/share,mount_tag=share,security_model=none" \
    -virtfs "local,path=$DIR/images,mount_tag=images,security_model=none,readonly=on" </dev/null
}

case $1 in
  build | image | boot) "$1" "${@:3}" ;;
  *) sed -n '2,6p' "$0" >&2; exit 2 ;;
esac
