#!/bin/sh
# Writes Asterisk's configuration from the environment, and runs the command that it is given. See docs/carriers.md.
set -eu

: "${STAYLINE_ASTERISK_PASSWORD:?give the gateways and Asterisk the same one}"
if [ -z "${SIP_TRUNK_HOST:-}${SIP_PHONE_PASSWORD:-}" ]; then
  echo "Nobody could call: set SIP_TRUNK_HOST, or SIP_PHONE_PASSWORD for a softphone." >&2
  exit 78
fi
export GATEWAY_URL="${GATEWAY_URL:-http://balancer:8000}" no_proxy='*'
ports=${RTP_PORTS:-10000-10199} root=${ASTERISK_ROOT:-} folder=${ASTERISK_FOLDER:-/tmp/asterisk}
here=$(cd "$(dirname "$0")" && pwd)

umask 077
mkdir -p "$folder"
cd "$folder"
cp "$here/extensions.conf" .
: | tee stasis.conf ccss.conf acl.conf features.conf manager.conf cel.conf udptl.conf \
  pjproject.conf chan_websocket.conf

# A semicolon would begin a comment.
escaped() { printf %s "$1" | sed 's/;/\\;/g'; }

cat >asterisk.conf <<END
[directories]
astetcdir = $folder
astdbdir = $folder
astrundir = $folder
astlogdir = $folder
astspooldir = $folder
astcachedir = $folder
astvarlibdir = $folder
astdatadir = $root/usr/share/asterisk
astmoddir = $(echo "$root"/usr/lib/*/asterisk/modules)
[options]
; It is part of each call's id, which no other Asterisk may use.
systemname = pbx$(od -An -N4 -tx4 /dev/urandom | tr -d ' ')
END

printf '[logfiles]\nconsole = warning,error\n' >logger.conf
printf '[general]\nenable = no\n' >cdr.conf
printf '[general]\nrtpstart = %s\nrtpend = %s\n' "${ports%-*}" "${ports#*-}" >rtp.conf
printf '[general]\ntimeout_secs = 14\n' >res_http_media_cache.conf
# What a caller hears while the target of a warm transfer is rung and briefed.
printf '[general]\ncountry = us\n[us]\ndescription = US\nringcadence = 2000,4000\nring = %s\n' \
  '440+480/2000,0/4000' >indications.conf

# Only these. In particular, no module lets an unknown party call.
printf '[modules]\nautoload = no\n' >modules.conf
printf 'require = %s.so\n' \
  res_timing_timerfd res_sorcery_config res_sorcery_memory res_sorcery_astdb res_pjproject res_rtp_asterisk \
  res_pjsip res_pjsip_session res_pjsip_sdp_rtp res_pjsip_pubsub res_pjsip_refer res_pjsip_caller_id res_pjsip_nat \
  res_pjsip_header_funcs res_pjsip_dtmf_info res_pjsip_registrar res_pjsip_authenticator_digest \
  res_pjsip_outbound_authenticator_digest res_pjsip_outbound_registration res_pjsip_endpoint_identifier_ip \
  res_pjsip_endpoint_identifier_user chan_pjsip res_http_websocket res_websocket_client chan_websocket \
  codec_ulaw codec_alaw codec_a_mu bridge_simple res_curl res_clioriginate \
  pbx_config app_dial app_stack app_exec app_transfer app_verbose \
  app_senddtmf app_playback app_read res_http_media_cache format_wav func_hangupcause func_timeout \
  func_callerid func_channel func_curl func_cut func_dialplan func_env func_logic func_strings func_uri >>modules.conf

# ARI lets a gateway place calls. Whoever can log in to it can do anything, so it is off unless it is given an address.
if [ -n "${ARI_LISTEN:-}" ]; then
  printf 'require = %s.so\n' res_stasis res_stasis_answer res_stasis_playback res_stasis_recording res_stasis_snoop \
    res_ari res_ari_model res_ari_channels >>modules.conf
  printf '[general]\nenabled = yes\nbindaddr = %s\nbindport = %s\n' "${ARI_LISTEN%:*}" "${ARI_LISTEN##*:}" >http.conf
  printf '[general]\nenabled = yes\n[stayline]\ntype = user\npassword = %s\n' \
    "$(escaped "$STAYLINE_ASTERISK_PASSWORD")" >ari.conf
fi

cat >websocket_client.conf <<END
[stayline]
type = websocket_client
connection_type = per_call_config
uri = ws${GATEWAY_URL#http}/v1/phone/asterisk/stream
tls_enabled = $(case $GATEWAY_URL in https:*) echo yes ;; *) echo no ;; esac)
protocols = media
username = asterisk
password = $(escaped "$STAYLINE_ASTERISK_PASSWORD")
connection_timeout = 1000
; The dial plan tries again.
reconnect_attempts = 0
END

cat >pjsip.conf <<END
[udp]
type = transport
protocol = udp
bind = ${SIP_LISTEN:-0.0.0.0:5060}
external_media_address = ${SIP_PUBLIC_ADDRESS:-}
external_signaling_address = ${SIP_PUBLIC_ADDRESS:-}

[caller](!)
type = endpoint
context = stayline
disallow = all
allow = ulaw,alaw
direct_media = no
rtp_symmetric = yes
rewrite_contact = yes
rtp_keepalive = 5
rtp_timeout = 120
allow_subscribe = no
allow_transfer = no

; For a transfer to a SIP address. No address identifies it, so nobody can call as it.
[outgoing](caller)
identify_by = ip
END

[ -z "${SIP_PHONE_PASSWORD:-}" ] || cat >>pjsip.conf <<END
[phone](caller)
auth = phone
aors = phone
[phone]
type = auth
username = phone
password = $(escaped "$SIP_PHONE_PASSWORD")
[phone]
type = aor
max_contacts = 8
remove_existing = yes
END

# A trunk is known by its address or its registration, and never by the name that a caller claims.
[ -z "${SIP_TRUNK_HOST:-}" ] || cat >>pjsip.conf <<END
[trunk](caller)
identify_by = ip
aors = trunk
send_pai = yes
outbound_auth = ${SIP_TRUNK_USER:+trunk}
from_domain = ${SIP_TRUNK_HOST%:*}
[trunk]
type = aor
contact = sip:$SIP_TRUNK_HOST
[trunk]
type = identify
endpoint = trunk
match = ${SIP_TRUNK_NETWORKS:-${SIP_TRUNK_HOST%:*}}
END

[ -z "${SIP_TRUNK_USER:-}" ] || cat >>pjsip.conf <<END
[trunk]
type = auth
username = $SIP_TRUNK_USER
password = $(escaped "${SIP_TRUNK_PASSWORD:?a SIP_TRUNK_USER needs one}")
[trunk]
type = registration
outbound_auth = trunk
server_uri = sip:${SIP_TRUNK_HOST:?a SIP_TRUNK_USER needs one}
client_uri = sip:$SIP_TRUNK_USER@$SIP_TRUNK_HOST
contact_user = $SIP_TRUNK_USER
line = yes
endpoint = trunk
auth_rejection_permanent = no
max_retries = 1000000
END

# Asterisk would keep each transfer's briefing for ever. So this deletes those that were there a minute ago.
tell() { command=$1 && shift && "$@" -C "$folder/asterisk.conf" -rx "$command"; }
(
  old=
  while sleep "${BRIEFINGS_KEPT_S:-60}" && kill -0 $$; do
    for url in $old; do tell "media cache delete $url" "$@" || :; done
    old=$(tell 'media cache show all' "$@" | grep -o '^http[^ ]*' || :)
  done
) >/dev/null 2>&1 &

exec "$@" -f -n -C "$folder/asterisk.conf"
