//! The live page in Chromium: it updates in place, or says how old its figures are.

use crate::browser::Browser;
use crate::live_page_shows_the_node::crowd;
use crate::names_stay_text::NAME;
use crate::server::{Answer, Server, ok};
use crate::*;
use highwater_report::live::{Node, page};
use serde_json::json;

const NOW: f64 = 1_798_000_000.0;
const IS_FRESH: &str = "stale.hidden && /^live, \\d s old$/.test(age.textContent)";

fn live(trainers: &[Status]) -> String {
    let mut trainers = trainers.to_vec();
    for trainer in &mut trainers {
        (trainer.written_at, trainer.last_activity_at) = (NOW, Some(NOW));
    }
    page(&Node::new(NOW).trainers(&trainers).metrics_path("./metrics"))
}

fn open(first: Answer) -> (Server, Browser) {
    let server = Server::start(first);
    let browser = Browser::open(&format!("{}/prefix", server.origin));
    (server, browser)
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn it_updates_loads_nothing_else_and_shows_markup_as_text() {
    let (server, mut browser) = open(ok(live(&[status("before")])));
    server.set(ok(live(&[status(NAME)])));
    browser.wait_until("document.querySelector('h2').textContent.startsWith('<script>')");
    browser.wait_until(IS_FRESH);
    assert!(!browser.text().contains("before"));
    assert_eq!(browser.evaluate("document.scripts.length"), 1);
    let own = format!("{}/prefix", server.origin);
    assert_eq!(browser.evaluate("metrics.href"), format!("{own}/metrics"));
    let requested = &browser.requested;
    assert!(
        requested.len() >= 2 && requested.iter().all(|url| *url == own),
        "{requested:?}"
    );
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn a_death_shows_while_text_is_selected() {
    let (server, mut browser) = open(ok(live(&[status("stays"), status("dies")])));
    browser
        .evaluate("getSelection().selectAllChildren(document.querySelector('#trainer-stays h2'))");
    server.set(ok(live(&[status("stays"), dead("dies")])));
    browser.wait_for("out of memory");
    assert_eq!(browser.evaluate("String(getSelection())"), "stays");
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn under_a_strict_policy_it_gives_its_time_and_claims_nothing_more() {
    let policy = "Content-Security-Policy: default-src 'none'\r\n";
    let (_server, mut browser) = open(Answer::Reply(200, policy, live(&[status("a")])));
    let text = browser.text();
    assert_has(
        &text,
        &[
            "can't update itself",
            "Figures of 2026-12-23 04:26:40 UTC",
            "was running",
        ],
    );
    assert!(!text.contains("live"), "{text}");
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn it_keeps_its_figures_and_says_why_they_are_old() {
    let healthy = ok(live(&[status("before")]));
    let (server, mut browser) = open(healthy.clone());
    let refusal = |code| Answer::Reply(code, "", String::new());
    for (answer, reason) in [
        (Answer::HangUp, "isn't answering"),
        (refusal(401), "refuses this login"),
        (refusal(503), "status 503"),
        (ok("<main>Log in</main>".into()), "Another page"),
        // The bar must not wait for the request to time out.
        (Answer::Silence, "Waiting for the exporter"),
    ] {
        server.set(healthy.clone());
        browser.wait_until(&format!(
            "{IS_FRESH} && !document.body.innerText.includes('was running')"
        ));
        server.set(answer);
        browser.wait_for(reason);
        let text = browser.text();
        assert_has(&text, &["before", "was running", " s old"]);
        assert!(!text.contains("live"), "{text}");
    }
    browser.resize(800, 300);
    let on_top = "scrollTo(0, 200), scrollY > 0 && document.elementFromPoint(400, 10).id";
    assert_eq!(browser.evaluate(on_top), "stale");
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn an_update_keeps_scroll_focus_and_a_click_that_is_under_way() {
    let mut trainers = vec![status("b"), status("c")];
    let (server, mut browser) = open(ok(live(&trainers)));
    browser.resize(700, 800);
    browser.evaluate(
        "var table = document.querySelector('#running .scrolls'); table.scrollLeft = 2;
         var link = document.querySelector('#row-c a'); link.focus({preventScroll: true})",
    );
    let mouse = |browser: &mut Browser, action: &str| {
        let at = browser.evaluate("link.getBoundingClientRect().toJSON()");
        let [x, y] = ["right", "bottom"].map(|side| at[side].as_f64().unwrap() - 3.0);
        let event = json!({"type": action, "x": x, "y": y, "button": "left", "clickCount": 1});
        browser.call("Input.dispatchMouseEvent", event);
    };
    mouse(&mut browser, "mousePressed");
    trainers[1].steps = 77;
    trainers.push(status("a"));
    server.set(ok(live(&trainers)));
    browser.wait_for("77 steps");
    let kept = "[table.isConnected, table.scrollLeft, document.activeElement == link]";
    assert_eq!(browser.evaluate(kept), json!([true, 2, true]));
    mouse(&mut browser, "mouseReleased");
    browser.wait_until("location.hash == '#trainer-c'");
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn a_patched_page_equals_a_fresh_one() {
    let crowd = crowd();
    let (server, mut browser) = open(ok(live(&[])));
    for trainers in [&crowd[..3], &crowd[58..], &crowd[60..61]] {
        let page = live(trainers);
        server.set(ok(page.clone()));
        let fresh = format!(
            "new DOMParser().parseFromString({}, 'text/html')",
            json!(page)
        );
        browser.evaluate(&format!("var fresh = {fresh}.querySelector('main')"));
        browser.wait_until("document.querySelector('main').isEqualNode(fresh)");
    }
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn trouble_on_a_crowded_node_is_on_the_first_screen() {
    let (_server, mut browser) = open(ok(live(&crowd())));
    for (width, height) in [(1280, 720), (390, 760)] {
        browser.resize(width, height);
        let fits = "attention.getBoundingClientRect().bottom < innerHeight \
                    && document.documentElement.scrollWidth <= innerWidth";
        assert_eq!(browser.evaluate(fits), true, "at {width} px");
    }
}

#[test]
#[ignore = "needs chromium; run tests/run"]
fn a_phone_shows_every_column_without_scrolling_sideways() {
    let (_server, mut browser) = open(ok(live(&crowd()[59..])));
    browser.resize(360, 760);
    let cells = "[...document.querySelectorAll('#row-0000012c td, #exit-00000064 td')]
        .filter(it => it.checkVisibility() && it.getBoundingClientRect().right <= innerWidth)
        .map(it => getComputedStyle(it, '::before').content + it.innerText).join(' ')";
    assert_has(
        browser.evaluate(cells).as_str().unwrap(),
        &[
            "nearly full",
            "\"Least room \"205 MiB on GPU-7",
            "out of memory",
            "\"Peak \"900 MiB",
        ],
    );
}
