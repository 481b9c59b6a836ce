//! Draws our time beside KUnit's, as SVG that reads on light and dark pages.

use anyhow::{Result, ensure};

use crate::kunit;
use crate::measure::Figures;

const LEFT: f64 = 230.0;
const LONGEST_BAR: f64 = 400.0;
const ROW: usize = 50;

/// Two bars for each workload that has a KUnit side. Each pair has a scale of its own.
pub fn draw(results: &[(&str, Vec<Figures>)]) -> Result<String> {
    let pairs = results.iter().filter_map(|(title, sides)| {
        let peer = sides.iter().find(|side| side.label == kunit::LABEL)?;
        Some((title, &sides[0], peer))
    });
    let (mut shapes, mut top) = (String::new(), 40);
    for (title, ours, peer) in pairs {
        let title = title.replace('&', "&amp;").replace('<', "&lt;");
        let (x, y) = (LEFT - 12.0, top + 23);
        shapes += &format!("<text x='{x}' y='{y}' text-anchor='end'>{title}</text>\n");
        let ratio = format!(", {:.1} times as fast", peer.median / ours.median);
        for (side, y, colour, remark) in [
            (ours, top, "#1a7f64", &*ratio),
            (peer, top + 19, "#9aa3ad", ""),
        ] {
            let width = LONGEST_BAR * side.median / peer.median.max(ours.median);
            shapes += &format!(
                "<rect x='{LEFT}' y='{y}' width='{width:.0}' height='17' rx='2' fill='{colour}'/>\n\
                 <text x='{:.0}' y='{}'>{} {:.0} ms{remark}</text>\n",
                LEFT + width + 6.0,
                y + 13,
                side.label,
                side.median * 1e3,
            );
        }
        top += ROW;
    }
    ensure!(
        !shapes.is_empty(),
        "none of these workloads has a KUnit side to draw"
    );
    Ok(format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{top}' viewBox='0 0 760 {top}' \
         font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <rect width='100%' height='100%' rx='6' fill='#ffffff'/>\n\
         <text x='12' y='24' font-weight='bold'>Time to the verdict under QEMU's TCG \
         (medians; shorter is better)</text>\n{shapes}</svg>\n"
    ))
}
