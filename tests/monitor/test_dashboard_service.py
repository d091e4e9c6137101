"""The dashboard in a browser, in front of the whole service."""

import pytest
from playwright.sync_api import expect

from stream_icll.settings import AlertSettings, StateSettings
from stream_icll.state import versions
from stream_icll.state.storage import open_storage
from tests import rig, streams
from tests.checkout import TOKEN, Checkout
from tests.deployment import Deployment
from tests.monitor.pages import MARKUP, chart_text, figure, record_chart_text, tile

LONG_ID = "payment/" + "0123456789" * 12 + MARKUP
SLOWLY = 60_000  # milliseconds


def verdict(page, subject):
    return tile(page, subject, "#verdicts")


def listed(page, number):
    expect(page.locator("#reviews-about")).to_contain_text(f"Page {number}.")
    return page.locator("#reviews-list .id").all_inner_texts()


def test_an_analyst_works_through_the_reviews(page, payments, state):
    rows = payments[:9_000]
    with Checkout(state, alerts=AlertSettings(policy="budget", budget=0.03)).running() as service:
        scores = service.learn(rows, streams.labels(rows[:6_000]), size=500)
        now = int(rows.time.max())
        service.score({"id": LONG_ID, "time": now, "amount": 0.01, "card": "c", "merchant": "m"})
        unlabelled = zip(scores[6_000:], rows.amount[6_000:], strict=True)
        losses = {
            each["id"]: each["score"] * amount for each, amount in unlabelled if each["decision"] == "review"
        }
        queue = sorted(losses, key=losses.get, reverse=True)

        page.goto(service.url)
        assert listed(page, 1) == queue[:20]
        expect(page.get_by_role("button", name="Fraud")).to_have_count(0)
        page.get_by_label("API token").fill(TOKEN)
        page.keyboard.press("Enter")
        first = page.locator("#reviews-list tbody tr").first
        first.get_by_role("button", name="Fraud").click()
        expect(first.locator(".outcome")).to_have_text("Fraud, by review")
        stored = service.explain(queue[0])
        assert (stored["outcome"], stored["outcome_source"]) == ("fraud", "review")
        assert listed(page, 1) == queue[:20]

        page.get_by_role("button", name="Next").click()
        assert listed(page, 2) == queue[20:40]
        page.get_by_role("button", name="Previous").click()
        assert listed(page, 1) == queue[1:21]

        page.get_by_label("Transaction id").fill(LONG_ID)
        page.keyboard.press("Enter")
        found = page.locator("#reviews-list .id")
        expect(found).to_have_text([LONG_ID])
        assert found.evaluate(
            "id => id.getBoundingClientRect().right <= innerWidth && id.scrollWidth <= id.clientWidth"
        )
        page.get_by_label("Transaction id").fill("never")
        page.keyboard.press("Enter")
        expect(page.locator("#reviews-about")).to_contain_text("No transaction with this id")


def test_beyond_loopback_single_transactions_need_the_token(tmp_path):
    with Checkout(StateSettings(state_dir=tmp_path)).running("0.0.0.0") as service:
        for path in ("/api/reviews", "/api/transaction?id=1"):
            assert [service.call(path, token=token).status for token in (None, "wrong", TOKEN)] == [
                401,
                401,
                200,
            ]
        assert service.call("/api/reviews?after=[1]").status == 400


def test_unreadable_messages_are_not_green(page, payments, tmp_path):
    with Checkout(StateSettings(state_dir=tmp_path), kafka=True).running() as service:
        page.goto(service.url)
        expect(verdict(page, "Service")).to_contain_text("No transaction has been scored")
        service.feed(streams.transactions(payments[:300].drop(columns="id")))
        expect(verdict(page, "Service")).to_contain_text("Messages cannot be read")
        expect(verdict(page, "Service")).to_contain_text("id")
        expect(page.locator("#verdicts .good")).to_have_count(0)


def test_a_freeze_and_a_rollback_are_marked_on_the_charts(page, payments, tmp_path):
    state = StateSettings(state_dir=tmp_path)
    told = streams.labels(payments)
    record_chart_text(page)
    with Checkout(state, kafka=True).running() as service, open_storage(state) as storage:
        service.live(streams.transactions(payments[:5_000]), told, every=86_400)
        service.until(lambda: versions.kept_versions(storage))
        version = versions.kept_versions(storage)[-1].version
        service.live(streams.transactions(payments[5_000:7_000]), told, every=86_400)
        versions.roll_back(storage, version)
        service.until(lambda: service.counts["recoveries"])
        streams.command("model", "freeze", state=state)
        service.feed(streams.transactions(payments[7_000:8_000]))
        page.goto(service.url)
        expect(page.locator("#clock")).to_contain_text("8,000 transactions")
        assert {"Frozen", "Labels rolled back"} <= set(
            chart_text(page, "Money in confirmed fraud, cumulative")
        )


def test_it_tells_the_truth_after_a_kill_and_with_kafka_down(page, own_cluster, topics, payments, tmp_path):
    deployment = Deployment(own_cluster, topics, "kafka-python", tmp_path, payments)
    own_cluster.create(topics.every)
    deployment.send(0, 6_000)
    with deployment.serve() as service:
        scores = own_cluster.scores(topics.scores, 6_000)
        page.goto(f"http://127.0.0.1:{service.port}")
        expect(page.locator("#clock")).to_contain_text("6,000 transactions")
    expect(verdict(page, "Service")).to_contain_text("Not answering")

    with deployment.serve() as service:
        rig.until(service.is_ready)
        page.goto(f"http://127.0.0.1:{service.port}")
        expect(page.locator("#clock")).to_contain_text("6,000 transactions")
        alerted = payments.id.isin([each["id"] for each in scores if each["alert"]])
        assert figure(page, "Alerts") == alerted.sum()
        assert figure(page, "Money caught") == pytest.approx(
            payments.amount[alerted] @ payments.fraud[alerted], 0.01
        )

        own_cluster.nodes[0].kill()
        expect(verdict(page, "Service")).to_contain_text("Broker unreachable", timeout=SLOWLY)
        expect(page.locator("#verdicts .good")).to_have_count(0)
        assert figure(page, "Alerts") == alerted.sum()
