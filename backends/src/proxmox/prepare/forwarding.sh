#!/bin/sh
# Turns IPv4 forwarding on, for the boxes' NAT. A node that did not route so far goes on routing nothing
# but what a rule translates: the boxes' traffic, and that of any other NAT on the node.
set -eu
[ "$(cat /proc/sys/net/ipv4/ip_forward)" = 0 ] || exit 0

# What the node sends or only bridges has no incoming interface here. A tunnel's packets have its address.
nft -f - <<'RULES'
add table ip bb-box-routing
delete table ip bb-box-routing
table ip bb-box-routing {
	chain postrouting {
		type filter hook postrouting priority srcnat + 1
		ct status snat,dnat accept
		meta iif != 0 fib saddr type != local drop
	}
}
RULES
echo 1 >/proc/sys/net/ipv4/ip_forward
