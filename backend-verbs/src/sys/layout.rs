//! Checks the bindings against the C header, by having a C compiler assert what Rust computes.

use core::fmt::Write as _;
use core::mem::offset_of;
use std::io::Write as _;
use std::process::{Command, Stdio};

use super::*;

const GENERATED: &str = include_str!("generated.rs");

/// A C expression, and the value that the bindings give it.
type Fact = (String, usize);

fn size_of_field<S, F>(_: fn(*const S) -> *const F) -> usize {
    size_of::<F>()
}

macro_rules! layouts {
    ($($keyword:ident $name:ident { $($($field:ident).+),* })*) => {{
        let mut facts = Vec::<Fact>::new();
        $(
            let name = concat!(stringify!($keyword), " ", stringify!($name));
            facts.push((format!("sizeof({name})"), size_of::<$name>()));
            facts.push((format!("_Alignof({name})"), align_of::<$name>()));
            $(
                let field = stringify!($($field).+);
                // SAFETY: the closure only gives a type, and is never called.
                let size = size_of_field(|this: *const $name| unsafe { &raw const (*this).$($field).+ });
                facts.push((format!("offsetof({name}, {field})"), offset_of!($name, $($field).+)));
                facts.push((format!("sizeof((({name} *)0)->{field})"), size));
            )*
        )*
        facts
    }};
}

/// Every type, with the fields that the crate uses.
fn layouts() -> Vec<Fact> {
    layouts! {
        struct _ibv_device_ops {}
        struct ibv_ah_attr { grh, dlid, sl, is_global, port_num }
        struct ibv_async_event { element.qp, event_type }
        struct ibv_comp_channel { fd }
        struct ibv_context { ops, async_fd, num_comp_vectors }
        struct ibv_context_ops { poll_cq, req_notify_cq, post_srq_recv, post_send, post_recv, alloc_mw, dealloc_mw }
        struct ibv_cq {}
        struct ibv_device { transport_type, name, ibdev_path }
        struct ibv_device_attr {
            max_mr_size, vendor_id, max_qp, max_qp_wr, max_sge, max_sge_rd, max_cqe, max_mr, max_qp_rd_atom,
            max_qp_init_rd_atom, atomic_cap, max_srq, max_srq_wr, phys_port_cnt, device_cap_flags, max_mw
        }
        union ibv_gid { raw }
        struct ibv_gid_entry { gid, gid_type, ndev_ifindex }
        struct ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        struct ibv_mr { lkey, rkey }
        struct ibv_mw { rkey }
        struct ibv_mw_bind_info { mr, addr, length, mw_access_flags }
        struct ibv_pd {}
        struct ibv_port_attr {
            state, active_mtu, gid_tbl_len, max_msg_sz, pkey_tbl_len, lid, active_width,
            active_speed, link_layer, flags
        }
        struct ibv_qp { qp_context, qp_num }
        struct ibv_qp_attr {
            qp_state, path_mtu, rq_psn, sq_psn, dest_qp_num, qp_access_flags, ah_attr, pkey_index,
            max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry
        }
        struct ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data }
        struct ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        struct ibv_recv_wr { wr_id, next, sg_list, num_sge }
        struct ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags, wr.rdma.remote_addr, wr.rdma.rkey,
            wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey
        }
        struct ibv_sge { addr, length, lkey }
        struct ibv_srq {}
        struct ibv_srq_attr { max_wr, max_sge }
        struct ibv_srq_init_attr { attr }
        struct ibv_wc { wr_id, status, opcode, byte_len, qp_num }
    }
}

/// The fields in anonymous unions, which C and the bindings name differently.
fn union_members() -> [Fact; 4] {
    [
        ("invalidate_rkey", offset_of!(ibv_send_wr, __bindgen_anon_1.invalidate_rkey)),
        ("bind_mw.mw", offset_of!(ibv_send_wr, __bindgen_anon_2.bind_mw.mw)),
        ("bind_mw.rkey", offset_of!(ibv_send_wr, __bindgen_anon_2.bind_mw.rkey)),
        ("bind_mw.bind_info", offset_of!(ibv_send_wr, __bindgen_anon_2.bind_mw.bind_info)),
    ]
    .map(|(field, offset)| (format!("offsetof(struct ibv_send_wr, {field})"), offset))
}

fn constants() -> impl Iterator<Item = Fact> {
    GENERATED.lines().filter_map(|line| line.strip_prefix("pub const ")).map(|constant| {
        let (name, _) = constant.split_once(':').unwrap();
        let (_, value) = constant.split_once("= ").unwrap();
        (name.to_owned(), value.trim_end_matches(';').parse().unwrap())
    })
}

/// Has the C compiler assert `facts`, and gives its complaints.
fn compile(facts: impl IntoIterator<Item = Fact>) -> Result<(), String> {
    let mut program = String::from("#include <stddef.h>\n#include <infiniband/verbs.h>\n");
    for (expression, value) in facts {
        writeln!(program, "_Static_assert({expression} == {value}, \"{expression}\");").unwrap();
    }
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    compiler.stdin.take().unwrap().write_all(program.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn every_generated_type_is_listed_for_checking() {
    let facts = layouts();
    let types = GENERATED.lines().filter_map(|line| line.strip_prefix("pub ")?.strip_suffix(" {"));
    for name in types.filter(|name| !name.contains("__bindgen")) {
        assert!(facts.iter().any(|(fact, _)| *fact == format!("sizeof({name})")), "{name}");
    }
}

#[test]
#[ignore = "needs a C compiler and libibverbs-dev"]
fn the_bindings_match_the_c_header() {
    if let Err(complaints) =
        compile(layouts().into_iter().chain(union_members()).chain(constants()))
    {
        panic!("{complaints}");
    }
    let wrong = constants().map(|(name, value)| (name, value + 1)).take(1);
    assert!(compile(wrong).is_err(), "the check accepts a wrong value");
}
