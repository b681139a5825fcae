//! The `rclink` tool: a demonstration, device information and benchmarks.

#![forbid(unsafe_code)]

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

/// Try, inspect and measure rclink, a reliable-connection RDMA transport.
#[derive(Debug, Parser)]
#[command(name = "rclink", version, propagate_version = true)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the settings, which RCLINK_* variables change for every command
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
