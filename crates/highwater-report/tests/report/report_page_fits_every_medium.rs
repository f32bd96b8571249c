//! The HTML report on a desktop, on a phone, in the dark and on paper.

use crate::browser::Browser;
use crate::server::{Server, ok};
use crate::*;
use highwater_status::recording::ChunkOp;
use serde_json::json;

/// The width that A4 paper leaves between the page's margins, in CSS pixels.
const A4_WIDTH: u32 = 703;

pub fn open(file: &[u8]) -> Browser {
    open_page(print("html -o -", file))
}

pub fn open_page(page: String) -> Browser {
    let server = Server::start(ok(page));
    Browser::open(&format!("{}/here", server.origin))
}

pub fn emulate(browser: &mut Browser, media: &str, scheme: &str) {
    let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
    browser.call(
        "Emulation.setEmulatedMedia",
        json!({"media": media, "features": features}),
    );
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn it_loads_nothing_and_shows_markup_as_text() {
    let mut browser = open(&names_stay_text::recording());
    assert_has(
        &browser.text(),
        &["Out of memory in <script>", "peak 1.00 MiB · <script>"],
    );
    assert_eq!(browser.evaluate("document.scripts.length"), 0);
    assert_eq!(browser.requested.len(), 1, "{:?}", browser.requested);
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn nothing_is_cut_off_or_tiny_on_a_phone_or_on_paper() {
    let faults = "[...document.querySelectorAll('main :is(svg, table, .tile, .row, .peak-label, .peak-dot, .ruler span, .side)')]
        .filter(it => it.checkVisibility())
        .filter(it => { const box = it.getBoundingClientRect();
            return box.left < 0 || box.right > innerWidth + 1 || parseFloat(getComputedStyle(it).fontSize) < 11 })
        .map(it => it.outerHTML.slice(0, 120))";
    for file in [clean(), runs::out_of_memory_in_step_0().to_json()] {
        let mut browser = open(&file);
        for (media, width) in [("screen", 390), ("print", A4_WIDTH)] {
            emulate(&mut browser, media, "light");
            browser.resize(width, 800);
            assert_eq!(browser.evaluate(faults), json!([]), "{media}");
            assert_eq!(
                browser.evaluate("document.querySelectorAll('svg text').length"),
                0
            );
        }
        let colours = "['.bar span', '.key i'].map(it => getComputedStyle(document.querySelector(it)).webkitPrintColorAdjust)";
        assert_eq!(browser.evaluate(colours), json!(["exact", "exact"]));
    }
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn a_chunk_on_the_host_is_the_paler_one_in_both_schemes() {
    let mut browser = open(&record(|t| {
        t.step(|t| {
            for place in [Place::Device, Place::Host] {
                t.chunk(ChunkOp::Move, 0, "weights", ChunkState::Hold, place);
                t.scope("layer", |t| t.temporary(MIB));
            }
        })
    }));
    let brightness = |browser: &mut Browser, place: &str| {
        let painted = format!(
            "{{ const paint = new OffscreenCanvas(1, 1).getContext('2d');
                const style = getComputedStyle(document.querySelector('path.on-{place}'));
                paint.fillStyle = getComputedStyle(document.querySelector('section')).backgroundColor;
                paint.fillRect(0, 0, 1, 1);
                [paint.fillStyle, paint.globalAlpha] = [style.fill, style.opacity];
                paint.fillRect(0, 0, 1, 1);
                paint.getImageData(0, 0, 1, 1).data.reduce((a, b) => a + b) }}"
        );
        browser.evaluate(&painted).as_u64().unwrap()
    };
    for scheme in ["light", "dark"] {
        emulate(&mut browser, "screen", scheme);
        assert!(brightness(&mut browser, "host") > brightness(&mut browser, "device") + 100);
    }
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn scopes_are_a_tree_that_folds_with_forward_beside_backward() {
    let mut browser = open(&clean());
    let rows = "[...document.querySelectorAll('.tree .row')].filter(it => it.checkVisibility())
        .map(it => it.innerText.replace(/\\s+/g, ' ').trim())";
    let folded = browser.evaluate(rows);
    assert_eq!(
        folded[0],
        "forward Growth Retained backward Growth Retained"
    );
    assert_eq!(folded[1], "blocks.0 28.0 MiB +24.0 MiB 17.0 MiB +10.0 MiB");
    assert_has(folded[2].as_str().unwrap(), &["blocks.1"]);
    browser.evaluate("document.querySelector('.tree summary').click()");
    assert_eq!(
        browser.evaluate(rows)[2],
        "blocks.0.attn 12.0 MiB +8.00 MiB 12.0 MiB +5.00 MiB"
    );
}

#[test]
fn every_move_of_a_chunk_is_marked_or_counted() {
    let file = record(|t| {
        t.step(|t| {
            for _ in 0..30 {
                t.scope("head", |t| {
                    t.chunk(
                        ChunkOp::Move,
                        0,
                        "weights",
                        ChunkState::Compute,
                        Place::Device,
                    );
                    t.chunk(ChunkOp::Move, 0, "weights", ChunkState::Hold, Place::Host);
                    t.temporary(100 * MIB);
                });
            }
            for _ in 0..3 {
                t.chunk(ChunkOp::Move, 1, "weights", ChunkState::Hold, Place::Host);
            }
        })
    });
    let page = print("html -o -", &file);
    let marks = |class: &str| {
        let paths = page
            .split(&format!("<path class=\"{class}\" d=\""))
            .collect::<Vec<_>>();
        let data = paths[1..]
            .iter()
            .map(|path| path.split('"').next().unwrap());
        data.map(|data| data.matches('M').count()).sum::<usize>()
    };
    assert_eq!([marks("to-device"), marks("to-host")], [30, 31]);
    assert_in_order(
        &words_of(&page),
        &[
            "Chunks in step 0",
            "weights · 2 chunks head",
            "0 s 1 ms 2 ms",
            "in use, on the device",
            "63 moves, of which 2 share a mark with another.",
        ],
    );
}
