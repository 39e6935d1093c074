import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardlab import RewardLabError

ROWS = [{"prompt": "Review the film."}]
REPLIES = ["A wonderful, moving film.", "Dull.", "It was not good at all, and far too long."]


@pytest.mark.long
def test_a_reward_model_gives_in_a_batch_what_it_gives_each_chat_alone(saved, make, group, tiny_model, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    for each in (model, tokenizer):
        each.save_pretrained(tmp_path / "rm")

    def alone(reply):
        chat = [{"role": "user", "content": ROWS[0]["prompt"]}, {"role": "assistant", "content": reply}]
        text = tokenizer.apply_chat_template(chat, tokenize=False)
        return model(**tokenizer(text, add_special_tokens=False, return_tensors="pt")).logits.item()

    make_env = make(saved(ROWS), f"hf:{tmp_path / 'rm'}")

    @settings(max_examples=20)
    @given(st.lists(st.sampled_from(REPLIES) | st.text("ab é\n.", max_size=80).map(str.strip), min_size=1, max_size=6))
    def whatever_shares_the_batch(replies):
        played = group(make_env, *replies)
        assert [each.total_reward for each in played] == pytest.approx(list(map(alone, replies)), abs=1e-4)

    whatever_shares_the_batch()


@pytest.mark.long
def test_a_real_classifier_pays_its_good_label_and_a_model_with_no_head_is_refused(saved, make, group, tiny_model):
    name = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert [round(each.total_reward) for each in group(make(saved(ROWS), name), *REPLIES)] == [1, 0, 0]
    with pytest.raises(RewardLabError, match=r"has the labels NEGATIVE, POSITIVE.*label=NAME"):
        make(saved(ROWS), name, options={"label": "kind"})
    with pytest.raises(RewardLabError, match="no trained head"):
        make(saved(ROWS), f"hf:{tiny_model}")
