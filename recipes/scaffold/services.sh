#!/bin/bash
# Usage: services start|stop|restart. Each service logs to /tmp/services/NAME.log.
((EUID)) || exec setpriv --reuid=agent --regid=agent --init-groups env HOME=/home/agent "$0" "$@"
mkdir -p /tmp/services && cd /app || exit

listening() { (: </dev/tcp/127.0.0.1/"$1") 2>/dev/null; }

start() {
  listening "$2" && return
  setsid bash -c "$3" </dev/null >>"/tmp/services/$1.log" 2>&1 &
  echo $! >"/tmp/services/$1.pid"
  for _ in {1..200}; do listening "$2" && return; sleep 0.1; done
  echo "$1 is not listening on port $2. Its log ends:" && tail -n 20 "/tmp/services/$1.log"
  exit 1
}

stop() {
  kill -- "-$(cat "/tmp/services/$1.pid")" 2>/dev/null
  for _ in {1..100}; do listening "$2" || return 0; sleep 0.1; done
  echo "$1 is still listening on port $2."
  exit 1
}

each() {
{%- for service in services %}
  "$1" {{ service[0] | shell_quote }} {{ service[1].port }} {{ service[1].command | shell_quote }}
{%- endfor %}
}

case $1 in
  start | stop) each "$1" ;;
  restart) each stop && each start ;;
  *) echo 'Usage: services start|stop|restart' >&2; exit 2 ;;
esac
