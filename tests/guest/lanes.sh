# shellcheck shell=bash
# Sourced inside the guest: makes the two Soft-RoCE lanes and exports their names.

add_lane_end() {
    local link=$1 lane=$2 network=$3 own=$4 other=$5
    local table=$lane$own
    # Both ends are local addresses. The route and the rule send packets over the link all the same.
    ip -batch - <<EOF
address add $network.$own/24 dev $link
link set $link up
neighbour add $network.$other lladdr 2:0:0:0:$lane:$other dev $link
route add $network.$other dev $link src $network.$own table $table
rule add pref 10 iif lo to $network.$other lookup $table
EOF
    rdma link add "r$link" type rxe netdev "$link"
}

add_lane() {
    local lane=$1 network=$2
    ip link add "c$lane" address "2:0:0:0:$lane:1" mtu 9000 type veth \
        peer name "s$lane" address "2:0:0:0:$lane:2" mtu 9000
    add_lane_end "c$lane" "$lane" "$network" 1 2
    add_lane_end "s$lane" "$lane" "$network" 2 1
}

ip -batch - <<EOF
link set lo up
rule add pref 100 lookup local
rule delete pref 0
EOF
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
add_lane 1 192.0.2
add_lane 2 198.51.100

export QUIESCE_TEST_RDMA_HOST=192.0.2.2 QUIESCE_TEST_RDMA_HOST2=198.51.100.2
export QUIESCE_TEST_CLIENT_LINK=c1 QUIESCE_TEST_SERVER_LINK=s1
export QUIESCE_TEST_CLIENT_LINK2=c2 QUIESCE_TEST_SERVER_LINK2=s2
