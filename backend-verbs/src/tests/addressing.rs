//! GID tables, partitions, and what a QP is told about its path.

use core::net::Ipv6Addr;
use core::time::Duration;

use rclink::{Mtu, SetupErrorKind};

use super::*;
use crate::sys::*;

const V1: ibv_gid_type = IBV_GID_TYPE_ROCE_V1;
const V2: ibv_gid_type = IBV_GID_TYPE_ROCE_V2;
const SUBNET: [u8; 8] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0];

fn octets(ip: &str) -> [u8; 16] {
    ip.parse::<Ipv6Addr>().unwrap().octets()
}

fn roce_peer(ip: &str, version: RoceVersion) -> DeviceAddress {
    RdmaAddress::new(RdmaLink::Roce { version, gid: Gid(octets(ip)) }, Mtu::Bytes4096).pack()
}

fn infiniband_peer(interface: Option<[u8; 8]>) -> DeviceAddress {
    RdmaAddress::new(RdmaLink::InfiniBand { lid: 9, subnet: SUBNET, interface }, Mtu::Bytes4096)
        .pack()
}

fn infiniband(nic: &mut Nic) {
    nic.port.link_layer = IBV_LINK_LAYER_INFINIBAND as u8;
    nic.port.lid = 5;
    nic.set_gids(&[(0, "fe80::7", IBV_GID_TYPE_IB), (1, "fe80::8", IBV_GID_TYPE_IB)]);
}

fn attributes(device: &mut Verbs, peer: DeviceAddress) -> ibv_qp_attr {
    let number = connect(device, A, peer).unwrap();
    let attributes = nic(|nic| nic.qps[&number].attributes);
    device.destroy_qp(A).unwrap();
    attributes
}

fn destination(attributes: &ibv_qp_attr) -> Option<[u8; 16]> {
    // SAFETY: any bytes are a valid `raw`.
    (attributes.ah_attr.is_global == 1).then_some(unsafe { attributes.ah_attr.grh.dgid.raw })
}

#[test]
fn a_routable_roce_v2_gid_is_chosen_from_any_table() {
    let ipv4 = "::ffff:192.0.2.1";
    let tables: [(&[_], usize); 5] = [
        (&[(0, "fe80::1", V1), (1, "fe80::1", V2), (2, ipv4, V1), (3, ipv4, V2)], 3),
        (&[(1, "fe80::1", V2), (4, "::", V2), (255, ipv4, V2)], 2),
        (&[(0, "fe80::1", V2), (2, "2001:db8::1", V1), (5, "2001:db8::1", V2)], 2),
        (&[(0, "fe80::1", V1), (1, "fe80::1", V2)], 1),
        (&[(0, "fe80::1", V2), (256, ipv4, V2)], 0),
    ];
    for (table, best) in tables {
        let _fake = Fake::install(|nic| nic.set_gids(table));
        let mut device = open(&config()).unwrap();
        let (index, ip, _) = table[best];
        let address = device.address();
        assert_eq!(address, roce_peer(ip, RoceVersion::V2));
        assert_eq!(u32::from(attributes(&mut device, address).ah_attr.grh.sgid_index), index);
    }
}

#[test]
fn a_gid_index_is_honoured_or_refused() {
    let _fake =
        Fake::install(|nic| nic.set_gids(&[(0, "fe80::1", V1), (2, "::ffff:192.0.2.1", V2)]));
    let mut config = config();
    config.gid_index = Some(0);
    assert_eq!(open(&config).unwrap().address(), roce_peer("fe80::1", RoceVersion::V1));
    config.gid_index = Some(1);
    assert!(open(&config).unwrap_err().to_string().starts_with("gid_index (1)"));

    nic(|nic| nic.gids.clear());
    config.gid_index = None;
    assert!(open(&config).unwrap_err().to_string().contains("IP address"));
}

#[test]
fn every_setting_of_the_path_reaches_the_qp() {
    let _fake = Fake::install(unchanged);
    let mut config = config();
    config.service_level = Some(3);
    config.traffic_class = Some(96);
    config.timeout = Some(Duration::from_millis(67));
    config.retry_count = 5;
    config.rnr_timeout = Duration::from_micros(640);
    config.rnr_retry_count = 2;
    config.path_mtu = Some(Mtu::Bytes2048);
    let mut device = open(&config).unwrap();
    assert_eq!(device.info().mtu, Mtu::Bytes2048);
    assert_eq!(RdmaAddress::unpack(&device.address()).unwrap().mtu, Mtu::Bytes2048);

    let identity = device.create_qp(A).unwrap();
    device.connect_qp(A, &path_to(roce_peer("::ffff:192.0.2.2", RoceVersion::V2))).unwrap();
    let qp = nic(|nic| nic.qps[&identity.number.get()].attributes);
    let ibv_ah_attr { grh, sl, port_num, .. } = qp.ah_attr;
    assert_eq!(destination(&qp), Some(octets("::ffff:192.0.2.2")));
    assert_eq!((sl, grh.traffic_class, grh.hop_limit, port_num, qp.port_num), (3, 96, 255, 1, 1));
    assert_eq!((qp.timeout, qp.retry_cnt, qp.min_rnr_timer, qp.rnr_retry), (14, 5, 12, 2));
    assert_eq!((qp.dest_qp_num, qp.rq_psn, qp.sq_psn), (77, 88, identity.first_psn.get()));
    assert_eq!((qp.path_mtu, qp.max_rd_atomic, qp.max_dest_rd_atomic), (IBV_MTU_1024, 4, 4));
}

#[test]
fn first_sequence_numbers_vary() {
    let _fake = Fake::install(unchanged);
    let mut device = open(&config()).unwrap();
    let psns = [0, 1, 2, 3].map(|slot| device.create_qp(QpSlot::new(slot)).unwrap().first_psn);
    assert_ne!(psns, [psns[0]; 4]);
}

#[test]
fn a_peer_on_another_kind_of_link_is_unreachable() {
    let _fake = Fake::install(unchanged);
    let mut device = open(&config()).unwrap();
    device.create_qp(A).unwrap();
    for peer in [
        infiniband_peer(None),
        roce_peer("2001:db8::2", RoceVersion::V2),
        roce_peer("::ffff:192.0.2.2", RoceVersion::V1),
        DeviceAddress::new(LinkKind::LOOPBACK, [0; 4]),
    ] {
        assert!(!device.reaches(&peer));
        assert_eq!(
            device.connect_qp(A, &path_to(peer)).unwrap_err().kind(),
            SetupErrorKind::Unreachable
        );
    }
}

#[test]
fn infiniband_routes_by_lid_and_adds_a_global_route_on_demand() {
    let _fake = Fake::install(infiniband);
    let global_peer = infiniband_peer(Some([0, 0, 0, 0, 0, 0, 0, 3]));
    let mut device = open(&config()).unwrap();
    assert_eq!(device.address().bytes(), [0, 5, 0]);
    let local = attributes(&mut device, infiniband_peer(None));
    assert_eq!((local.ah_attr.dlid, destination(&local)), (9, None));
    let global = attributes(&mut device, global_peer);
    assert_eq!((global.ah_attr.dlid, destination(&global)), (9, Some(octets("fe80::3"))));
    assert_eq!(global.ah_attr.grh.traffic_class, 0);
    drop(device);

    for (flags, gid_index, last_byte) in
        [(IB_UVERBS_QPF_GRH_REQUIRED as u8, None, 7), (0, Some(1), 8)]
    {
        nic(|nic| nic.port.flags = flags);
        let mut config = config();
        config.gid_index = gid_index;
        let device = open(&config).unwrap();
        let interface = Some([0, 0, 0, 0, 0, 0, 0, last_byte]);
        let link = RdmaAddress::unpack(&device.address()).unwrap().link;
        assert_eq!(link, RdmaLink::InfiniBand { lid: 5, subnet: SUBNET, interface });
        assert!(device.reaches(&global_peer) && !device.reaches(&infiniband_peer(None)));
    }
}

#[test]
fn a_partition_is_found_in_the_table_with_full_membership_first() {
    let _fake = Fake::install(infiniband);
    nic(|nic| nic.pkeys = vec![0x8000, 0x7fff, 0x0002, 0x8001, 0x8002, 0]);
    let mut config = config();
    for (wanted, index, pkey) in
        [(None, 3, 0x8001), (Some(2), 4, 0x8002), (Some(0xffff), 1, 0x7fff)]
    {
        config.pkey = wanted;
        let mut device = open(&config).unwrap();
        let mut address = RdmaAddress::unpack(&device.address()).unwrap();
        assert_eq!(address.pkey, pkey);
        address.pkey |= 0x8000;
        assert_eq!(attributes(&mut device, address.pack()).pkey_index, index);
    }
    config.pkey = Some(3);
    assert_eq!(open(&config).unwrap_err().step(), "pkey");
}

#[test]
fn a_hop_limit_reaches_an_infiniband_qp_and_is_refused_on_roce_which_would_ignore_it() {
    let (_fake, mut config) = (Fake::install(unchanged), config());
    config.hop_limit = 9;
    let error = open(&config).unwrap_err();
    assert!(error.step() == "hop_limit" && error.to_string().contains("ip route"), "{error}");
    nic(|nic| {
        nic.port.link_layer = IBV_LINK_LAYER_INFINIBAND as u8;
        nic.port.flags = IB_UVERBS_QPF_GRH_REQUIRED as u8;
        nic.set_gids(&[(0, "fe80::1", IBV_GID_TYPE_IB)]);
    });
    let mut device = open(&config).unwrap();
    let peer = device.address();
    let number = connect(&mut device, A, peer).unwrap();
    assert_eq!(nic(|nic| nic.qps[&number].attributes.ah_attr.grh.hop_limit), 9);
}

#[test]
fn in_a_container_the_gid_is_the_one_whose_address_is_there() {
    const V2: ibv_gid_type = IBV_GID_TYPE_ROCE_V2;
    let table =
        [(1, "::ffff:192.0.2.1", V2), (3, "::ffff:127.0.0.50", V2), (5, "::ffff:192.0.2.51", V2)];
    let _fake = Fake::install(|nic| nic.set_gids(&table));
    let mut device = open(&config()).unwrap();
    let peer = device.address();
    let number = connect(&mut device, A, peer).unwrap();
    assert_eq!(nic(|nic| nic.qps[&number].attributes.ah_attr.grh.sgid_index), 3);
}

#[test]
fn a_ports_global_traffic_class_and_its_numa_node_are_read_from_sysfs() {
    let sysfs = std::env::temp_dir().join(format!("rclink-sysfs-{}", std::process::id()));
    let _fake = Fake::install(|nic| nic.sysfs = sysfs.to_str().unwrap().into());
    let observe = || {
        let mut device = open(&config()).unwrap();
        let peer = device.address();
        let number = connect(&mut device, A, peer).unwrap();
        let class = nic(|nic| nic.qps[&number].attributes.ah_attr.grh.traffic_class);
        (class, device.info().performance.numa_distance)
    };
    let without = observe();
    for (file, text) in
        [("tc/1/traffic_class", "Global tclass=162\n"), ("device/numa_node", "999\n")]
    {
        std::fs::create_dir_all(sysfs.join(file).parent().unwrap()).unwrap();
        std::fs::write(sysfs.join(file), text).unwrap();
    }
    let with = observe();
    std::fs::remove_dir_all(&sysfs).unwrap();
    assert_eq!([without, with], [(106, 0), (162, 10)]);
}
