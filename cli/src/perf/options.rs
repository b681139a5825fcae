//! The command line of `rclink perf`.

use std::net::{IpAddr, Ipv4Addr};

use clap::{Args, value_parser};

use super::plan::{Layout, MAX_ITERATIONS, MAX_WINDOW, Plan, Test};
use super::protocol::Protocol;
use crate::devices::AutoDevices;

const EXAMPLES: &str = "\
Examples:
  rclink perf -l -t am_lat                              both ends in this process
  rclink perf                                           a server, for one run
  rclink perf 127.0.0.1 -t put_bw -s 1M                 its client";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The server to test against. Without it or -l, this is the server, and serves one run
    #[arg(requires = "test")]
    pub host: Option<String>,

    /// The test. A server runs what its client asks for
    #[arg(short, long)]
    test: Option<Test>,

    #[command(flatten)]
    pub devices: AutoDevices,

    /// How a test of the transport hands its data over [default: the first that fits the size]
    #[arg(short = 'D', long)]
    layout: Option<Layout>,

    /// Force the protocol of a tag_ or ucp_ test [default: the cheapest]
    #[arg(long, value_name = "NAME")]
    protocol: Option<Protocol>,

    /// Run a tag_ or ucp_ test on unregistered heap buffers, and not on the library's
    #[arg(long)]
    heap: bool,

    /// Buffers in flight on each side of tag_bw or ucp_put_bw [default: 64 KiB's worth, up to 64]
    #[arg(short = 'O', long, value_name = "COUNT", allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_WINDOW)))]
    window: Option<u16>,

    /// Bytes in each operation; K, M and G are powers of 1024
    #[arg(short, long, default_value = "8", value_parser = parse_size, allow_negative_numbers = true)]
    size: usize,

    /// Measured iterations [default: 1000000, or as many as move 16 GiB if that is fewer]
    #[arg(short = 'n', long, value_name = "ITERS", allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_ITERATIONS))]
    iterations: Option<u64>,

    /// Iterations before measuring [default: a tenth of ITERS, and at most 10000]
    #[arg(short, long, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(u64).range(..=MAX_ITERATIONS))]
    warmup: Option<u64>,

    /// Pin this process to a CPU
    #[arg(short, long, allow_negative_numbers = true)]
    pub cpu: Option<usize>,

    /// The server's TCP port. Given 0, a server picks a free one and prints it
    #[arg(short, long, default_value_t = 13337, allow_negative_numbers = true)]
    pub port: u16,

    /// Run both ends in this process, on one thread. The loopback backend needs it
    #[arg(short, long, requires = "test", conflicts_with_all = ["host", "listen"])]
    pub local: bool,

    /// The IP address on which a server listens
    #[arg(long, value_name = "ADDR", default_value_t = Ipv4Addr::LOCALHOST.into())]
    pub listen: IpAddr,

    /// Check every byte, and fail on a mismatch. The checks are part of the time measured
    #[arg(long)]
    pub verify: bool,

    /// Print one JSON object instead of a table
    #[arg(long)]
    pub json: bool,
}

impl Options {
    /// The run that these options ask for, if they name a test.
    pub fn plan(&self, seed: u64) -> Option<Plan> {
        let in_16_gib = (16 << 30) / self.size.max(1) as u64;
        let iterations = self.iterations.unwrap_or(in_16_gib.clamp(1, 1_000_000));
        Some(Plan {
            test: self.test?,
            layout: self.layout,
            protocol: self.protocol,
            heap: self.heap,
            window: self.window,
            size: self.size,
            iterations,
            warmup: self.warmup.unwrap_or((iterations / 10).min(10_000)),
            verify: self.verify,
            seed,
        })
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    let (digits, unit) = [(['k', 'K'], 1 << 10), (['m', 'M'], 1 << 20), (['g', 'G'], 1 << 30)]
        .into_iter()
        .find_map(|(suffixes, unit)| Some((text.strip_suffix(suffixes)?, unit)))
        .unwrap_or((text, 1));
    digits.parse::<usize>().ok().and_then(|count| count.checked_mul(unit)).ok_or_else(|| {
        format!("expected a number of bytes below 2^{}, such as 4096, 64K or 1M", usize::BITS)
    })
}
