//! The cost lines as SVG: a panel for each operation, with both axes logarithmic.

use std::fmt::{self, Display, Formatter};

use super::{Line, Table};

const COLUMNS: usize = 2;
const TITLE_HEIGHT: usize = 40;
/// A panel, and the plot inside it.
const PANEL: (usize, usize) = (620, 430);
const PLOT: (f64, f64) = (520.0, 340.0);
const MARGIN: (usize, usize) = (70, 35);
/// The size axis reaches this far, or past the last change of protocol.
const LEAST_SIZE: u64 = 1 << 22;
/// A straight line is a curve on these axes, drawn in this many steps.
const STEPS: u32 = 48;
/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [&str; 7] =
    ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000"];

pub struct Figure<'a> {
    pub title: &'a str,
    pub tables: &'a [Table],
}

impl Display for Figure<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = COLUMNS * PANEL.0;
        let height = TITLE_HEIGHT + self.tables.len().div_ceil(COLUMNS) * PANEL.1;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="{width}" height="{height}" fill="white"/>
<text x="{}" y="26" font-size="16">{}. The chosen protocol is bold.</text>"#,
            MARGIN.0, self.title,
        )?;
        for (index, table) in self.tables.iter().enumerate() {
            let left = index % COLUMNS * PANEL.0 + MARGIN.0;
            let top = TITLE_HEIGHT + index / COLUMNS * PANEL.1 + MARGIN.1;
            writeln!(f, r#"<g transform="translate({left} {top})">"#)?;
            let name = table.selector.operation.name();
            writeln!(f, r#"<text y="-10" font-size="14" font-weight="bold">{name}</text>"#)?;
            match Panel::of(table) {
                Some(panel) => panel.draw(f)?,
                None => writeln!(f, r#"<text y="20">The device cannot do this.</text>"#)?,
            }
            writeln!(f, "</g>")?;
        }
        writeln!(f, "</svg>")
    }
}

struct Panel<'a> {
    table: &'a Table,
    /// The size axis runs from one byte to this power of two.
    max_size: u64,
    /// The time axis runs between these powers of ten of a nanosecond.
    decades: (i32, i32),
}

impl<'a> Panel<'a> {
    fn of(table: &'a Table) -> Option<Self> {
        let last_change = table.ranges.last()?.min.min(1 << 60);
        let max_size = (4 * last_change).next_power_of_two().max(LEAST_SIZE);
        let lines = table.offers.iter().flat_map(|offer| table.lines(offer, 1, max_size));
        let ends = lines.flat_map(|line| [line.min, line.max].map(|end| line.nanos_at(end as f64)));
        let (low, high) = ends.fold((f64::MAX, 1.0), |(low, high), at| (at.min(low), at.max(high)));
        let low = low.clamp(1.0, high).log10().floor() as i32;
        let high = (high.log10().ceil() as i32).max(low + 1);
        Some(Self { table, max_size, decades: (low, high) })
    }

    fn x(&self, size: f64) -> f64 {
        PLOT.0 * size.max(1.0).log2() / (self.max_size as f64).log2()
    }

    fn y(&self, nanos: f64) -> f64 {
        let (low, high) = (f64::from(self.decades.0), f64::from(self.decades.1));
        PLOT.1 * (high - nanos.max(1.0).log10()) / (high - low)
    }

    fn colour(&self, protocol: &str) -> &'static str {
        let index = self.table.offers.iter().position(|offer| offer.name() == protocol);
        COLOURS[index.unwrap_or(0) % COLOURS.len()]
    }

    fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.draw_axes(f)?;
        for offer in &self.table.offers {
            for line in self.table.lines(offer, 1, self.max_size) {
                self.draw_line(f, offer.name(), line, 1.2)?;
            }
        }
        for (served, _, line) in self.table.envelope() {
            self.draw_line(f, served.protocol, line, 3.5)?;
        }
        let firsts = self.table.envelope().filter(|(served, _, line)| line.min == served.min);
        // Neighbours' labels go at different heights, since crossings can be close together.
        for ((_, _, line), label_top) in firsts.skip(1).zip([6, 56, 106].into_iter().cycle()) {
            self.draw_crossing(f, &line, label_top)?;
        }
        self.draw_legend(f)
    }

    fn draw_axes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (width, height) = PLOT;
        for power in (0..=self.max_size.ilog2()).step_by(2) {
            let x = self.x((1u64 << power) as f64);
            let prefix = ["", "K", "M", "G", "T", "P", "E"][power as usize / 10];
            writeln!(
                f,
                r##"<path d="M{x:.1} 0V{height}" stroke="#e6e6e6"/><text x="{x:.1}" y="{}" text-anchor="middle">{}{prefix}</text>"##,
                height + 16.0,
                1 << (power % 10),
            )?;
        }
        for decade in self.decades.0..=self.decades.1 {
            let (y, thousands) = (self.y(10f64.powi(decade)), (decade / 3).min(3));
            writeln!(
                f,
                r##"<path d="M0 {y:.1}H{width}" stroke="#e6e6e6"/><text x="-6" y="{:.1}" text-anchor="end">{} {}</text>"##,
                y + 4.0,
                10f64.powi(decade - 3 * thousands),
                ["ns", "µs", "ms", "s"][thousands as usize],
            )?;
        }
        writeln!(
            f,
            r##"<rect width="{width}" height="{height}" fill="none" stroke="#888"/><text x="{}" y="{}" text-anchor="middle">bytes</text>"##,
            width / 2.0,
            height + 34.0,
        )
    }

    fn draw_line(&self, f: &mut Formatter<'_>, name: &str, line: Line, width: f64) -> fmt::Result {
        let [min, max] = [line.min, line.max].map(|end| end.clamp(1, self.max_size) as f64);
        let colour = self.colour(name);
        write!(f, r#"<polyline fill="none" stroke="{colour}" stroke-width="{width}" points=""#)?;
        for step in 0..=STEPS {
            let size = min * (max / min).powf(f64::from(step) / f64::from(STEPS));
            write!(f, "{:.1},{:.1} ", self.x(size), self.y(line.nanos_at(size)))?;
        }
        writeln!(f, r#""/>"#)
    }

    /// Marks the size from which `line` takes over.
    fn draw_crossing(&self, f: &mut Formatter<'_>, line: &Line, label_top: u32) -> fmt::Result {
        let size = line.min;
        let (x, y) = (self.x(size as f64), self.y(line.nanos_at(size as f64)));
        writeln!(
            f,
            r##"<path d="M{x:.1} 0V{}" stroke="#555" stroke-dasharray="3 3"/><circle cx="{x:.1}" cy="{y:.1}" r="4" fill="white" stroke="black"/><text transform="translate({:.1} {label_top}) rotate(90)">{size}</text>"##,
            PLOT.1,
            x + 4.0,
        )
    }

    fn draw_legend(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let height = 16 * self.table.offers.len() + 8;
        writeln!(f, r#"<rect x="4" y="4" width="108" height="{height}" fill="white"/>"#)?;
        for (row, offer) in self.table.offers.iter().enumerate() {
            let (y, name) = (16 * (row + 1), offer.name());
            writeln!(
                f,
                r#"<path d="M8 {y}h18" stroke="{}" stroke-width="3"/><text x="32" y="{}">{name}</text>"#,
                self.colour(name),
                y + 4,
            )?;
        }
        Ok(())
    }
}
