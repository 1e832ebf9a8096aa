"""What every question must do, in every wording, when it is answered as its fold says."""

FAULTS = """() => {
    const faults = [];
    function check(root) {
        const wording = root.firstElementChild;
        const buttons = wording.querySelectorAll(".ffn-choices button");
        const field = wording.querySelector("input");
        function reply(answer) {
            if (field) {
                field.value = answer;
                field.form.requestSubmit();
            } else buttons[answer.charCodeAt(1) - 97].click(); // "(b)"
            return wording.querySelector(".ffn-reply").textContent.trim();
        }
        const replies = [...wording.querySelectorAll("[data-given]")].map((each) =>
            each.textContent.match(/If you (?:got|chose) (.*?):(.*)/s).slice(1));
        const named = replies.map(([, words]) => `Not yet.${words}`.trim());
        // Two mistakes may come to one number, so either's reply will do.
        for (const [answer] of replies)
            if (!named.includes(reply(answer)))
                faults.push(`${root.id}: the mistake ${answer} gets "${reply(answer)}"`);
        const answer = wording.querySelector("details strong")?.textContent ?? "";
        if (reply(answer) !== "Right.") faults.push(`${root.id}: ${answer} is not taken`);
        if (/[$]|\\*\\*/.test(wording.textContent)) faults.push(`${root.id} has raw Markdown`);
    }
    for (const root of document.querySelectorAll(".ffn-question")) {
        const first = root.firstElementChild;
        do {
            check(root);
            root.querySelector(".ffn-question-foot button")?.click();
        } while (root.firstElementChild !== first);
    }
    if (document.querySelector(".ffn-held, .ffn-blurred")) faults.push("something is still held");
    return faults;
}"""


def check_questions(page):
    assert page.evaluate(FAULTS) == []
