#!/usr/bin/env bash
# Runs a command beside a real SLURM with two nodes and fake GPUs. Everything lives in new network, mount and
# process namespaces: it has loopback alone, changes nothing on the machine, and ends with the command.
set -euo pipefail
if [ -z "${INSIDE_TEST_CLUSTER:-}" ]; then
  INSIDE_TEST_CLUSTER=1 exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi

hostname login
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo fails while 127.0.0.1 is the only address
# The executor drops SLURM_CONF from a job's environment, so the file must be in its usual place.
mount -t tmpfs none /etc/slurm
home=/etc/slurm
mkdir -p $home/{state,n1,n2}
echo "127.0.0.1 localhost login n1 n2" >$home/hosts
mount --bind $home/hosts /etc/hosts
for number in 0 1; do mknod $home/gpu$number c 1 $((3 + 2 * number)); done
echo "Name=gpu File=$home/gpu[0-1]" >$home/gres.conf
cat >$home/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/%n.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
MinJobAge=3600
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=100000 Gres=gpu:2
NodeName=n1 NodeAddr=127.0.0.1 NodeHostname=login Port=17001
NodeName=n2 NodeAddr=127.0.0.1 NodeHostname=login Port=17002
PartitionName=usual Nodes=ALL Default=YES
PartitionName=cards Nodes=ALL
PartitionName=tight Nodes=ALL MaxTime=10:00:00 MaxMemPerNode=20000
CONF

mungekey --create --keyfile $home/munge.key
munged --force --key-file $home/munge.key --socket $home/munge.socket --pid-file $home/munged.pid \
  --log-file $home/munged.log --seed-file $home/munged.seed
slurmctld
slurmd -N n1
slurmd -N n2
for _ in $(seq 60); do
  [ "$(sinfo --noheader --partition usual --states idle --format %D)" = 2 ] && break
  sleep 0.5
done
"$@"
