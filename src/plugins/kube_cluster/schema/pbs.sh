# shellcheck shell=bash
# Starts PBS. On the server, it then keeps PBS's nodes equal to the "#node" lines that end this file.

readonly files=/etc/kubecluster pbs=/opt/pbs home=/var/spool/pbs
registered=''

# An init container may have left installation prefixes in /mnt/share.
install_software() {
  local prefix
  for prefix in /mnt/share/pbs /mnt/share/postgres; do
    [[ -d $prefix && ! -d /opt/${prefix##*/} ]] || continue
    mkdir -p /opt /etc/ld.so.conf.d
    cp -pR "$prefix" /opt/
    echo "/opt/${prefix##*/}/lib" >"/etc/ld.so.conf.d/${prefix##*/}.conf"
    ldconfig
  done
  [[ -x $pbs/sbin/pbs_mom && -f $pbs/libexec/pbs_init.d ]] ||
    fail "PBS is not in $pbs in this container's image. Use an image that has it, or set berth's arg initImage."
  chmod 4755 "$pbs/sbin/pbs_iff" "$pbs/sbin/pbs_rcp"
}

configure() {
  # A pod that the kubecluster operator made has pbs.conf mounted in place instead.
  if [[ -d $files ]]; then
    local role=worker
    [[ $LOCAL_NAME != "$PBS_SERVER_ADDRESS" ]] || role=server
    cp "$files/pbs-$role.conf" /etc/pbs.conf
    chmod 644 /etc/pbs.conf
  fi
  if [[ $LOCAL_NAME == "$PBS_SERVER_ADDRESS" ]]; then
    id postgres >/dev/null 2>&1 || useradd --create-home postgres
  fi
}

# PBS_HOME exists only once PBS has started.
trust_the_server() {
  local line="\$clienthost $PBS_SERVER_ADDRESS"
  ! grep -qsxF "$line" "$home/mom_priv/config" || return 0
  echo "$line" >>"$home/mom_priv/config"
  kill -HUP "$(<"$home/mom_priv/mom.lock")"
}

# A node can be created only once its name is in DNS, so whatever fails is tried again in the next round.
register_nodes() {
  local wanted node known=''
  wanted=$(sed -n 's/^#node //p' "$0")
  for node in $wanted; do
    if grep -qxF "$node" <<<"$registered" || pbsnodes "$node" >/dev/null 2>&1 || qmgr -c "create node $node"; then
      known+=$node$'\n'
    fi
  done
  for node in $registered; do
    grep -qxF "$node" <<<"$wanted" || qmgr -c "delete node $node" || known+=$node$'\n'
  done
  registered=$known
}

((EUID == 0)) || fail "PBS must run as root, but this container runs as user $EUID."
PATH=$pbs/bin:$pbs/sbin:$PATH:/opt/postgres/bin:/usr/sbin:/sbin
install_software
configure

trap 'exit 143' TERM INT
until getent hosts "$PBS_SERVER_ADDRESS" >/dev/null; do
  say "waiting for $PBS_SERVER_ADDRESS to appear in DNS"
  pause 2
done
trap 'bash "$pbs/libexec/pbs_init.d" stop' EXIT
bash "$pbs/libexec/pbs_init.d" start || fail "PBS did not start. Its logs are under $home."
trust_the_server

while register_nodes; do
  pause 5
  kill -0 "$(<"$home/mom_priv/mom.lock")" || fail "pbs_mom has ended. Its log is in $home/mom_logs."
  if [[ $LOCAL_NAME == "$PBS_SERVER_ADDRESS" ]]; then
    kill -0 "$(<"$home/server_priv/server.lock")" || fail "pbs_server has ended. Its log is in $home/server_logs."
  fi
done
