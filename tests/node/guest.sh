#!/bin/bash
# Process 1 of the guest. /share holds its kubeconfigs and takes its logs.
set -eu
export PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root

if [ "${1:-}" = tunnel ]; then
  # One CONNECT of the API server, which reaches Pods and the kubelet this way, as on a managed cluster.
  read -r _ target _
  while read -r header && [ "$header" != $'\r' ]; do :; done
  exec 3<>"/dev/tcp/${target%:*}/${target##*:}"
  printf 'HTTP/1.1 200 OK\r\n\r\n'
  exec socat - FD:3
fi

spawn() { "$@" >"/share/logs/$1.log" 2>&1 & }

mkdir -p /dev/shm /etc/cni/net.d
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /dev/shm
mount -t 9p -o trans=virtio,msize=512000,ro images /images
mount --make-rshared /
ln -sfn /proc/self/fd /dev/fd
hostname node
openssl rand -hex 16 >/etc/machine-id
: >/etc/resolv.conf
cp /share/guest.sh /guest.sh

modprobe -a overlay br_netfilter nf_conntrack veth virtio_net
sysctl -qw net.ipv4.ip_forward=1
lan=$(basename /sys/class/net/e*)
ip link set lo up
ip link set "$lan" up
ip addr add 10.0.2.15/24 dev "$lan"
ip route add default via 10.0.2.2
iptables -t nat -A POSTROUTING -o "$lan" -j MASQUERADE

cat >/etc/cni/net.d/10.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
END
cat >/kubelet.json <<END
{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs",
  "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
  "authorization": {"mode": "AlwaysAllow"}, "localStorageCapacityIsolation": false}
END

spawn containerd
spawn socat TCP-LISTEN:8131,fork,reuseaddr,backlog=128 EXEC:"bash /guest.sh tunnel",nofork
until ctr version >/dev/null 2>&1; do sleep 1; done
ctr -n k8s.io images import /pause.tar
spawn kubelet --kubeconfig /share/node.conf --config /kubelet.json --node-ip 10.0.2.15 --housekeeping-interval 60s
spawn kube-proxy --kubeconfig /share/admin.conf --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0

# The host asks for an image with a file TAG.wanted, and waits for TAG.loaded.
shopt -s nullglob
while sleep 2; do
  for wanted in /share/*.wanted; do
    tag=$(basename "$wanted" .wanted)
    ctr -n k8s.io images import "/images/$tag.tar"
    mv "$wanted" "/share/$tag.loaded"
  done
done
