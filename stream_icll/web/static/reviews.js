// The analysts' panel: open reviews by expected loss, any transaction by its id, and verdicts.
// It is loaded only when the reader asks, so that no row moves under them.

import { button, byId, el } from "./elements.js";
import { amountOf, count, money, probability, storedTime } from "./formats.js";
import { ask } from "./requests.js";
import { reasonList, recordTable } from "./tables.js";

const MOST_COUNTED = 10_000;
const OUTCOMES = {
  waiting: "No label yet",
  fraud: "Fraud",
  legitimate: "Legitimate",
  matured: "No label came",
  unknown: "Unknown",
  declined: "Declined",
};

export class Reviews {
  constructor() {
    this.places = [null]; // at which this page and each before it begins
    this.next = null;
    this.access = null;
    this.turn = 0; // so that a slow answer cannot replace a later one
    byId("search").addEventListener("submit", (event) => {
      event.preventDefault();
      this.lookUp(byId("search-id").value);
    });
    byId("first-page").addEventListener("click", () => this.load([null]));
    byId("previous-page").addEventListener("click", () => this.load(this.places.slice(0, -1)));
    byId("next-page").addEventListener("click", () => this.load([...this.places, this.next]));
  }

  // Called at every poll. An empty list has no row to move, so it is looked at again.
  follow(access) {
    const hasChanged = JSON.stringify(access) !== JSON.stringify(this.access);
    this.access = access;
    byId("reviews").hidden = access.locked;
    if (!byId("reviews").hidden && (hasChanged || this.isWaiting)) this.load([null]);
  }

  load(places) {
    this.show(async () => {
      const { open, reviews, next } = await ask("api/reviews", { after: JSON.stringify(places.at(-1)) });
      const about = `${count(open)}${open >= MOST_COUNTED ? " or more" : ""} open, by expected loss. Page ${places.length}.`;
      const records = reviews.map(({ expected_loss, transaction }) => ({
        "Expected loss": transaction.amount == null ? undefined : el("strong", "", money(expected_loss)),
        ...this.record(transaction),
      }));
      return { about: open ? about : "No open reviews.", records, places, next, isWaiting: !open };
    });
  }

  lookUp(id) {
    this.show(async () => {
      const found = await ask("api/transaction", { id });
      if (!found) return { about: "No transaction with this id is stored. It never came, or is past its retention." };
      const earlier = found.earlier.toReversed().map((each) => this.record(each, false));
      return { about: `Scored by model version ${found.model_version}.`, records: [this.record(found), ...earlier] };
    });
  }

  async show(fetchView) {
    const turn = ++this.turn;
    this.isWaiting = false;
    const failed = (error) => ({ about: `This could not be loaded: ${error.message}`, isWaiting: true });
    const { about, records = [], places = [null], next = null, isWaiting = false } = await fetchView().catch(failed);
    if (turn !== this.turn) return;
    Object.assign(this, { places, next, isWaiting });
    byId("reviews-about").textContent = about;
    byId("reviews-list").replaceChildren(
      ...(records.length ? [recordTable(records, ["Expected loss", "Amount", "Score"])] : []),
    );
    byId("previous-page").disabled = places.length < 2;
    byId("next-page").disabled = !next;
  }

  // A label goes to the latest payment with its id, so no other takes a verdict.
  record(transaction, isLatest = true) {
    const { id, decision, rule, holdout, outcome, outcome_source } = transaction;
    const cell = el(
      "div",
      "verdict",
      el("span", "outcome", OUTCOMES[outcome] + (outcome_source ? `, by ${outcome_source}` : "")),
    );
    if (this.access.takes_verdicts && isLatest) {
      cell.append(
        button("Fraud", () => this.judge(id, true, cell)),
        button("Legitimate", () => this.judge(id, false, cell)),
      );
    }
    return {
      Time: storedTime(transaction.time),
      Transaction: el("span", "id", id),
      Amount: transaction.amount == null ? undefined : amountOf(transaction),
      Score: probability(transaction.score),
      Decision: (holdout ? "held out" : decision) + (rule ? ` (${rule})` : ""),
      Why: reasonList(transaction.reasons),
      Outcome: cell,
    };
  }

  // The outcome is read back, since a chargeback outranks a verdict.
  async judge(id, isFraud, cell) {
    const outcome = cell.querySelector(".outcome");
    try {
      await ask("v1/labels", {}, { id, label: isFraud, source: "review" });
      const now = await ask("api/transaction", { id });
      outcome.textContent = `${OUTCOMES[now.outcome]}, by ${now.outcome_source}`;
    } catch (error) {
      outcome.textContent = `It may not be recorded: ${error.message}`;
    }
  }
}
