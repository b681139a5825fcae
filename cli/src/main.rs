//! The `rclink` tool: a demonstration, device information and benchmarks.

#![forbid(unsafe_code)]

mod check;
mod demo;
mod devices;
mod info;
mod output;
mod perf;
mod proto;
mod settings;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const START: &str = "\
To begin:
  rclink info                        what this host has
  rclink check                       whether it all works
  rclink demo -b shm                 every operation, on one backend
  rclink perf -l -t tag_lat          a measurement

RCLINK_* variables change the settings of every command; `rclink config` lists them.";

/// Try, inspect and measure rclink, a reliable-connection RDMA transport.
#[derive(Debug, Parser)]
#[command(name = "rclink", version, propagate_version = true, after_help = START)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Try every operation on this host's devices, or between two hosts, and print a report
    Check(check::Options),
    /// List the settings, with their values, defaults and meanings
    Config(settings::Options),
    /// Move a file between two endpoints by active message, put, get and tagged message
    Demo(demo::Options),
    /// List the backends and their devices, with capabilities and limits
    Info(info::Options),
    /// Measure latency or bandwidth, between two processes or within one
    Perf(perf::Options),
    /// Show which protocol serves which sizes, and why
    Proto(proto::Options),
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let result = settings::load().and_then(|()| match command {
        Command::Check(options) => check::run(&options),
        Command::Config(options) => settings::run(&options),
        Command::Demo(options) => demo::run(&options),
        Command::Info(options) => info::run(&options),
        Command::Perf(options) => perf::run(&options),
        Command::Proto(options) => proto::run(&options),
    });
    match result.map_err(settings::blame) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
