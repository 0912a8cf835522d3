#!/bin/sh
# One member of a Redis group: redis.sh server | sentinel | ready | hand-over
# MEMBERS names one Service for each Pod. Their addresses outlive the Pods, so no Sentinel remembers a stale one.
set -eu

GROUP=gameyard
PASSWORD=$(printf %s "$REDISCLI_AUTH" | sed 's/[\\"]/\\&/g')

ask() { timeout 2 redis-cli "$@" 2>/dev/null || true; }
is_master() { ask info replication | grep -q '^role:master'; }
id_of() { printf %s "$1" | sha1sum | cut -c1-40; }

address_of() {
  until getent hosts "$1.$POD_NAMESPACE.svc"; do sleep 1; done | cut -d' ' -f1 | head -n 1
}

# Prints "EPOCH ADDRESS", or nothing for a Sentinel that is down.
master_at() {
  ask -h "$1" -p 26379 sentinel master $GROUP | {
    address=
    while read -r key && read -r value; do
      case $key in ip) address=$value ;; config-epoch) echo "$value $address" ;; esac
    done
  }
}

# The latest choice of any Sentinel. With none running, the group is new and its first member leads.
current_master() {
  found=$(for member in $MEMBERS; do master_at "$(address_of "$member")"; done | sort -n | tail -n 1)
  if [ -n "$found" ]; then echo "${found#* }"; else address_of "${MEMBERS%% *}"; fi
}

server() {
  cat >/tmp/redis.conf <<END
requirepass "$PASSWORD"
masterauth "$PASSWORD"
dir /tmp
save ""
repl-diskless-sync-delay 0
repl-diskless-load swapdb
END
  if [ -n "$MEMBERS" ]; then
    me=$(address_of "$POD_NAME") master=$(current_master)
    echo "replica-announce-ip $me" >>/tmp/redis.conf
    [ "$master" = "$me" ] || echo "replicaof $master 6379" >>/tmp/redis.conf
  fi
  exec redis-server /tmp/redis.conf
}

sentinel() {
  master=$(current_master)
  {
    cat <<END
requirepass "$PASSWORD"
dir /tmp
sentinel myid $(id_of "$POD_NAME")
sentinel announce-ip $(address_of "$POD_NAME")
sentinel monitor $GROUP $master 6379 2
sentinel auth-pass $GROUP "$PASSWORD"
sentinel down-after-milliseconds $GROUP $DOWN_AFTER_MILLISECONDS
sentinel failover-timeout $GROUP 5000
sentinel parallel-syncs $GROUP 2
END
    for member in $MEMBERS; do
      address=$(address_of "$member")
      [ "$address" = "$master" ] || echo "sentinel known-replica $GROUP $address 6379"
      [ "$member" = "$POD_NAME" ] || echo "sentinel known-sentinel $GROUP $address 26379 $(id_of "$member")"
    done
  } >/tmp/sentinel.conf
  exec redis-server /tmp/sentinel.conf --sentinel
}

# The disruption budget lets the next member go once this one is ready, so it must be able to take over by then.
ready() {
  ask info replication | grep -Eq '^(role:master|master_link_status:up)'
  [ -z "$MEMBERS" ] || ask -p 26379 sentinel ckquorum $GROUP | grep -q '^OK'
}

# Another Pod's Sentinel runs the failover, as this Pod's is stopping too.
hand_over() {
  is_master || return 0
  me=$(address_of "$POD_NAME")
  peers=$(for member in $MEMBERS; do [ "$member" = "$POD_NAME" ] || address_of "$member"; done)
  for _ in 1 2 3; do
    for peer in $peers; do
      ask -h "$peer" -p 26379 sentinel failover $GROUP | grep -Eq '^(OK|INPROG)' || continue
      # From here a write would be lost, so its sender waits, and repeats it to the new master.
      ask client pause 10000 write
      for _ in $(seq 50); do
        for peer in $peers; do master_at "$peer"; done | grep -q " $me\$" || return 0
        sleep 0.1
      done
      return 0
    done
    sleep 1
  done
}

case $1 in
  server | sentinel | ready) "$1" ;;
  hand-over) hand_over ;;
esac
