#!/usr/bin/env bash
# Runs the compose stack for real, under a project name of its own: `make docker-check`.
# It trains on two nodes, stops and kills the sidecar meanwhile, and checks that no value is missing.
set -euo pipefail
cd "$(dirname "$0")/.."
export DEMO_EPOCHS=${DEMO_EPOCHS:-400} HTTP_PORT=17265 ZMQ_PORT=17266
export WANDB_API_KEY='' COMET_API_KEY=''

if docker compose version >/dev/null 2>&1; then tool=(docker compose); else tool=(docker-compose); fi
compose() { "${tool[@]}" --project-name ranklog-check --profile demo "$@"; }
inside() { compose exec -T sidecar "$@"; }
field() { inside sh -c "ranklog $1 --json | python -c 'import json, sys; r = json.load(sys.stdin); print($2)'"; }
expect() { [[ $2 == "$3" ]] || { echo "FAILED: $1 is '$2', not '$3'"; compose logs --tail 30; exit 1; }; echo "ok: $1 is $2"; }
trap 'compose down --volumes --timeout 1 >/dev/null 2>&1' EXIT

compose up --build --detach --wait sidecar
expect "the sidecar's user" "$(inside id -u)" 1000
expect "torch in the sidecar" "$(inside pip list 2>/dev/null | grep -ci '^torch ')" 0
expect "the hint in its log" "$(compose logs sidecar | grep -c 'cat /token/token')" 1
expect "the token in its log" "$(compose logs sidecar | grep -cF "$(inside cat /token/token)")" 0

compose build trainer-0 trainer-1
compose up --detach --no-recreate
expect "vendor SDKs in a trainer" "$(compose exec -T trainer-0 pip list 2>/dev/null | grep -ciE 'wandb|comet')" 0
for _ in {1..120}; do [[ $(field runs 'len(r)') == 1 ]] && break; sleep 1; done
run=$(field runs 'r[0]["id"]')

sidecar=$(compose ps --quiet sidecar)
for halt in stop kill; do
  sleep 1
  expect "the run before the $halt" "$(field "show $run" 'r["state"]')" running
  docker "$halt" "$sidecar" >/dev/null
  [[ $halt == kill ]] || expect "the exit code after SIGTERM" "$(docker inspect -f '{{.State.ExitCode}}' "$sidecar")" 0
  docker start "$sidecar" >/dev/null
done

expect "the trainers' exit codes" "$(compose ps --all --quiet trainer-0 trainer-1 | xargs docker wait | xargs)" "0 0"
inside ranklog wait --timeout 120
expect "the number of runs" "$(field runs 'len(r)')" 1
expect "the run" "$(field "show $run" 'r["state"], r["attempts"], len({k["host"] for k in r["ranks"]}), r["dropped"]')" "finished 1 2 {}"
counted=$(inside ranklog history "$run" --key train/images --format csv | awk -F, 'NR > 1 && $4 == 2 {sum += $3} END {print sum}')
expect "the images in rows of both ranks" "$counted" $((DEMO_EPOCHS * 1438))
