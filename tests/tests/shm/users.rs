//! Different users, and a server that gives up root after it has opened its worker.

use crate::program::*;

const OTHER_USER: &str = "another user";

#[test]
#[ignore = "needs root, to become other users"]
fn different_users_refuse_each_other() {
    let role = role();
    for users in [[ALICE, BOB], [ROOT, ALICE], [ROOT, NOBODY], [NOBODY, ALICE]] {
        let [mut one, mut other] = users.map(|user| Program::open(&role, user, ""));
        assert_strangers(&mut one, &mut other, OTHER_USER);
    }
}

/// Outside a user namespace its number stands for nobody else, which must be known without `/proc`.
#[test]
#[ignore = "needs root, to become other users"]
fn nobody_is_a_user_like_any_other() {
    let role = role();
    for order in ["nothing", "deny files"] {
        assert_talk_whoever_calls(|| {
            let mut confined = Program::start(&role, NOBODY, "");
            confined.order(order);
            confined.order("open");
            [confined, Program::open(&role, NOBODY, "")]
        });
    }
}

#[test]
#[ignore = "needs root, to become other users"]
fn a_server_that_has_dropped_root_talks_with_its_new_user() {
    let role = role();
    for (user, order) in [(ALICE, "nothing"), (ALICE, "cover /proc"), (NOBODY, "cover /proc")] {
        let pair = || {
            let [mut server, mut client] =
                [(); 2].map(|()| Program::start(&role, ROOT, "unshare --mount"));
            server.order("open");
            for program in [&mut server, &mut client] {
                program.order(order);
                program.drop_to(user);
            }
            client.order("open");
            [server, client]
        };
        assert_talk_whoever_calls(pair);
        let [mut server, mut client] = pair();
        dial(&mut client, &mut server);
        assert_talk(&mut client, &mut server);
    }
}

#[test]
#[ignore = "needs root, to become other users"]
fn a_server_that_has_dropped_root_refuses_root_and_all_others() {
    let role = role();
    for user in [ROOT, BOB] {
        let [mut server, mut client] = [ROOT, user].map(|user| Program::open(&role, user, ""));
        server.drop_to(ALICE);
        assert_refusal(&mut client, &mut server, OTHER_USER);
        client.order("check that no file has come");
        server.order("check that no file is mapped");
    }
}

/// The server does nothing between the drop and the calls, so its socket still shows root.
#[test]
#[ignore = "needs root, to become other users"]
fn an_address_from_before_the_drop_leads_to_the_new_user() {
    let role = role();
    let [mut server, mut root, mut client] =
        [ROOT, ROOT, ALICE].map(|user| Program::open(&role, user, ""));
    let address = server.order("create a peer");
    server.drop_to(ALICE);
    root.order("create a peer");
    root.assert_refuses(&address, OTHER_USER);

    let clients_address = client.order("create a peer");
    assert_eq!(client.connect(&address), Ok(()));
    assert_eq!(server.connect(&clients_address), Ok(()));
    assert_talk(&mut client, &mut server);
}

/// The kernel copies for the server before the drop, and refuses to after it.
#[test]
#[ignore = "needs root, to become other users"]
fn a_peer_from_before_the_drop_keeps_working_but_gets_no_new_connection() {
    let role = role();
    for (scheme, order) in (0..SCHEMES.len() as u8).zip(["nothing", "cover /proc"].repeat(2)) {
        let [mut server, mut client] = [(); 2].map(|()| {
            let mut program = Program::start(&role, ROOT, "unshare --mount");
            program.order(order);
            program.order_with("open", &[scheme]);
            program
        });
        dial(&mut client, &mut server);
        assert_talk(&mut client, &mut server);
        server.drop_to(ALICE);
        assert_talk(&mut client, &mut server);
        assert_refusal(&mut client, &mut server, OTHER_USER);
        assert_talk(&mut client, &mut server);

        // Once both have dropped, they are one user again.
        client.drop_to(ALICE);
        assert_talk(&mut client, &mut server);
        join(&mut client, &mut server);
        assert_talk(&mut client, &mut server);
    }
}

/// The client has taken the server's call, but has not passed its own files yet.
#[test]
#[ignore = "needs root, to become other users"]
fn a_call_from_before_the_drop_does_not_vouch_for_a_later_connection() {
    let role = role();
    let mut server = Program::open(&role, ROOT, "");
    let mut client = Program::open(&role, ROOT, "unshare --mount");
    client.order("cover /proc");
    server.order("create a peer");
    assert_eq!(server.connect(&client.order("create a peer")), Ok(()));
    server.drop_to(ALICE);
    assert_refusal(&mut client, &mut server, OTHER_USER);
    server.order("check that no file is mapped");
}
