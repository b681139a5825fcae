//! The transport's address on each kind of link, and UCX's raw addresses.
//!
//! `shm` has the address of shared memory, and `worker` that of a worker.

use std::net::{Ipv4Addr, Ipv6Addr};

use rclink::device::{DeviceOps, Gid, LinkKind, RdmaAddress, RdmaLink, RoceVersion};
use rclink::ucx;

use crate::prelude::*;

fn stated_limits() -> Config {
    config(|config| {
        (config.path_mtu, config.max_rd_atomic) = (Some(Mtu::Bytes512), Some(3));
        config.segment_size = 0x440;
    })
}

/// Connects two nodes by addresses that are made of `link`'s layout and their free bytes.
fn connects_by(rig: &Rig, link: impl Fn(&Node) -> String) {
    let [mut a, mut b] = [(); 2].map(|()| rig.node(&stated_limits()));
    let [(ab, of_a), (ba, of_b)] = [&mut a, &mut b].map(|node| {
        let endpoint = node.create_endpoint().unwrap();
        let qp = hex(&node.state(endpoint).qp_number.get().to_le_bytes());
        let layout = format!(
            "'A' 03    # version
             01        # it answers requests for grants
             02        # an MTU of 512
             40040000  # segment size
             {qp}
             ??????00  # first PSN
             03        # read depth
             0000      # its receive buffers are shared
             {}",
            link(node)
        );
        let address = node.address(endpoint).unwrap();
        let packed = fill(&layout, &fit(&address.to_bytes(), &layout));
        assert_eq!(Address::from_bytes(&packed), Ok(address));
        (endpoint, packed)
    });
    a.connect(ab, &Address::from_bytes(&of_b).unwrap()).unwrap();
    // With no features, and segments of 64 bytes.
    let lesser = [&bytes("'A' 03 00 02 40000000"), &of_a[8..]].concat();
    b.connect(ba, &Address::from_bytes(&lesser).unwrap()).unwrap();
    let limits = |node: &Node, end| {
        let longest = node.endpoint_capabilities(end).unwrap().max_am_bcopy;
        (longest, node.state(end).window.is_some())
    };
    assert_eq!([limits(&a, ab), limits(&b, ba)], [(0x43f, true), (0x3f, false)]);

    let mut pair = Pair { a, b, ab, ba };
    pair.retry(|pair| pair.b.send(ba, 9));
    pair.until("the message", |pair| pair.a.numbers() == [9]);
}

#[test]
fn on_loopback() {
    connects_by(&loopback_rig(), |_| {
        "01 0c             # loopback, 12 bytes
         ????????????????  # the fabric
         ??000000          # the port"
            .into()
    });
}

#[test]
fn on_software_roce() {
    connects_by(&Rig::new(backend::roce::Lossy::new("formats")), |node| {
        let mtu = RdmaAddress::unpack(&node.device().address()).unwrap().mtu.code();
        format!(
            "22 1c                              # RoCE in software, 28 bytes
             4a                                 # RoCE v2 on IPv4, with an MTU
             00000000000000000000ffff c612????  # the GID, in 198.18.0.0/16
             {mtu:02x}
             1000                               # a window of 16 packets
             0000000000000000                   # no process"
        )
    });
}

/// Each form of port, and its bytes.
fn ports() -> Vec<(RdmaAddress, &'static str)> {
    let ipv4 = Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped();
    let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
    let roce = |version, ip: Ipv6Addr, mtu| {
        RdmaAddress::new(RdmaLink::Roce { version, gid: Gid(ip.octets()) }, mtu)
    };
    let infiniband = |subnet: u64, interface: Option<u64>, mtu| {
        let (subnet, interface) = (subnet.to_be_bytes(), interface.map(u64::to_be_bytes));
        RdmaAddress::new(RdmaLink::InfiniBand { lid: 0x1234, subnet, interface }, mtu)
    };
    let in_partition = |mut port: RdmaAddress| {
        port.pkey = 0x8005;
        port
    };
    let (link_local, site_local, guid) =
        (0xfe80 << 48, 0xfec0 << 48 | 0xabcd, 0x0102_0304_0506_0708);
    use Mtu::*;
    use RoceVersion::*;
    vec![
        // Flags: 02 an MTU, 04 a partition, 08 RoCE, 10 IPv6, and the version in the top three.
        (roce(V1, ipv6, Bytes4096), "18 20010db8000000000000000000000001"),
        (roce(V1_5, ipv4, Bytes256), "2a 00000000000000000000ffffc0000201 01"),
        (roce(V2, ipv6, Bytes512), "5a 20010db8000000000000000000000001 02"),
        (roce(Any, ipv4, Bytes4096), "68 00000000000000000000ffffc0000201"),
        (in_partition(roce(V2, ipv4, Bytes2048)), "4e 00000000000000000000ffffc0000201 04 0580"),
        // Without 08: 10 a site's subnet, 20 a whole subnet, 40 an interface. The LID comes first.
        (infiniband(link_local, None, Bytes4096), "00 3412"),
        (infiniband(site_local, None, Bytes4096), "10 3412 abcd"),
        (infiniband(link_local, Some(guid), Bytes4096), "40 3412 0102030405060708"),
        (
            in_partition(infiniband(0x1112_1314_1516_1718, Some(guid), Bytes1024)),
            "66 3412 0102030405060708 1112131415161718 03 0580",
        ),
    ]
}

#[test]
fn on_each_form_of_rdma_port_and_for_ucx() {
    for (port, layout) in ports() {
        fit(port.pack().bytes(), layout);
        let (mtu, len) = (port.mtu.code(), bytes(layout).len());
        let packed = bytes(&format!(
            "'A' 03 01 {mtu:02x} 40200000
             56341200      # QP number
             efcdab00 10   # first PSN, read depth
             2000          # receive buffers of its own
             02 {len:02x}  # RDMA
             {layout}"
        ));
        let address = Address::from_bytes(&packed).unwrap();
        assert_eq!(address.device().kind(), LinkKind::RDMA);
        assert_eq!(RdmaAddress::unpack(address.device()), Ok(port));
        assert_eq!(address.to_bytes()[..], packed);

        // UCX's endpoint address is a byte of flags, and the QP's number.
        let (device, endpoint) = (bytes(layout), bytes("00 563412"));
        let raw = ucx::Addresses::of(&address).unwrap();
        assert_eq!([raw.device(), raw.iface(), raw.endpoint()], [&device[..], &[], &endpoint]);
        assert_eq!(ucx::Addresses::from_bytes(&device, &[], &endpoint), Ok(raw));
    }
}
