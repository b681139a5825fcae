//! RoCE follows the stack's address. `set_config_v4` does here what a DHCP client does.

use embassy_net::ConfigV4;
use rclink::{Error, Event, Fault};

use crate::board::*;
use crate::stage::Stage;

fn assign(board: Board, config: ConfigV4) {
    board.stack.set_config_v4(config);
    board.worker.progress();
}

#[test]
fn a_board_is_silent_without_an_address_and_goes_on_when_the_same_comes_back() {
    let stage = &mut Stage::new();
    let pair = Pair::start(stage);
    assign(pair.client, ConfigV4::None);
    stage.settle();
    stage.plugs[0].controller().sent.clear();

    let (region, key) = pair.server.expose(3000);
    let putting = stage.spawn(pair.put(key));
    stage.pass(3000);
    assert_eq!((putting.take(), stage.plugs[0].controller().sent.len()), (None, 0));

    assign(pair.client, ConfigV4::Static(assignment(1)));
    stage.settle();
    assert_eq!((putting.take(), contents(&region)), (Some(Ok(())), pattern(3000)));
}

#[test]
fn a_new_address_ends_the_old_connections_at_once_and_serves_new_ones() {
    let stage = &mut Stage::new();
    let old = Pair::start(stage);
    stage.at_once(old.greet());

    assign(old.client, ConfigV4::Static(assignment(7)));
    let event = stage.at_once(old.client.worker.next_event());
    let lost = Error::ConnectionLost(Fault::Unreachable);
    assert_eq!(event, Ok(Event::PeerEnded(old.to_server, lost)));

    let new = Pair::connect(stage, old.client, old.server);
    stage.at_once(new.greet());
}

#[test]
fn a_peer_beyond_the_subnet_is_sought_through_the_stacks_gateway() {
    const ARP_TARGET: std::ops::Range<usize> = 38..42;
    let stage = &mut Stage::new();
    let (client, server) = (Board::start(stage, 1), Board::start(stage, 2));
    let mut narrow = assignment(129);
    narrow.address = embassy_net::Ipv4Cidr::new(address(129), 25);
    narrow.gateway = Some(address(254));
    assign(client, ConfigV4::Static(narrow));
    stage.settle();

    let remote = server.worker.with(|worker| worker.create_peer().map(|peer| worker.address(peer)));
    client.worker.with(|worker| {
        let peer = worker.create_peer().unwrap();
        worker.connect(peer, &remote.unwrap().unwrap()).unwrap();
    });
    stage.settle();
    assert_eq!(stage.plugs[0].controller().sent[0][ARP_TARGET], address(254).octets());
}
