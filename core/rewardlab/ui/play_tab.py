"""Trying an environment by hand, from a pasted plan, or with a trained run."""

from dataclasses import dataclass, replace
from typing import Any

import gradio as gr

from rewardlab.config import parse_options
from rewardlab.envs.registry import env_factory, spec_of
from rewardlab.envs.replies import ReplyReader
from rewardlab.envs.schemas.parts import branches
from rewardlab.episode import Action
from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json
from rewardlab.jobs.plans import parse_seeds, why_no_plan
from rewardlab.jobs.single_episode import play_by_hand, play_with_run
from rewardlab.rollout.policies.scripted import picture_after
from rewardlab.ui.parts import QUIET, Page, env_choice, explained, notice, option_lines, panel, render

_UNSEEDED = "This environment ignores seeds, so each move here replays your actions on a new task."


@dataclass(frozen=True)
class Game:
    """Kept on the server for each page."""

    env: str
    options: dict[str, Any]
    seed: int
    actions: tuple[Action, ...] = ()


def _view(game: Game, remarks: list[str] | None = None) -> tuple[str, Game]:
    make_env = env_factory(game.env, game.options)
    spec, (episode, observation) = spec_of(make_env), play_by_hand(make_env, game.seed, game.actions)
    over = episode is not None and (episode.steps[-1].done or len(episode.steps) >= spec.max_turns)
    shown = render(
        "play",
        spec=spec,
        observation=observation,
        episode=episode,
        over=over,
        variants=[] if over else branches(spec.action_schema) or [spec.action_schema],
        figures=compact_json(picture_after(make_env, game.seed, game.actions[: len(episode.steps) if episode else 0])),
        remarks=[*(remarks or []), *([] if spec.seeded else [_UNSEEDED])],
    )
    return shown, game


def build(page: Page) -> None:
    def new_game(request: gr.Request, env: str, options: str, seed: str) -> Game:
        page.access.check_env(env, request)
        return Game(env, parse_options(option_lines(options)), parse_seeds(seed or "0")[0])

    @explained(outputs=2)
    def begin(request: gr.Request, env: str, options: str, seed: str) -> tuple[str, Game]:
        return _view(new_game(request, env, options, seed))

    @explained(outputs=2)
    def act(event: gr.EventData, game: Game | None) -> tuple[str, Game]:
        if game is None:
            raise RewardLabError("Press New episode first.")
        action = ReplyReader(spec_of(env_factory(game.env, game.options))).valid_action(event._data.get("action"))
        if action is None:
            return _view(game, ["That action does not fit the schema. Check its fields."])
        return _view(replace(game, actions=(*game.actions, action)))

    @explained(outputs=2)
    def play_plan(request: gr.Request, env: str, options: str, seed: str, text: str) -> tuple[str, Game]:
        game = new_game(request, env, options, seed)
        if (plan := ReplyReader(spec_of(env_factory(game.env, game.options))).plan(text)) is None:
            raise RewardLabError(f"Found no plan in the text: {why_no_plan(text)}.")
        return _view(replace(game, actions=tuple(plan.actions)), plan.dropped)

    @explained(outputs=2)
    def watch(request: gr.Request, run: str, env: str, seed: str) -> tuple[str, Game]:
        page.access.require_operator(request)
        folder = page.sources.run(run)
        episode, config = play_with_run(folder, parse_seeds(seed or "0")[0], env), folder.record().config
        game = Game(config["env"], config["options"], episode.seed, tuple(step.action for step in episode.steps))
        return _view(game, [f"Played by {run}, on seed {episode.seed}."])

    game = gr.State()
    with gr.Row():
        with gr.Column(scale=1, min_width=280):
            env = env_choice(elem_id="play-env")
            options = gr.Textbox(label="Options", placeholder="KEY=VALUE", max_lines=3)
            seed = gr.Textbox("0", label="Episode seed", max_lines=1)
            by_hand = gr.Button("New episode", variant="primary")
            plan = gr.Textbox(
                label="Or paste a plan", placeholder="A JSON array of actions, or a reply that holds one", lines=4
            )
            from_plan = gr.Button("Play the plan")
            by_run = gr.Button("Watch the selected run play this seed")
        with gr.Column(scale=3, min_width=300):
            board = panel(notice("Press New episode to play by hand."), elem_id="board")
    outputs = [board, game]
    by_hand.click(begin, [env, options, seed], outputs, api_name="play", **QUIET)
    board.select(act, game, outputs, **QUIET)
    from_plan.click(play_plan, [env, options, seed, plan], outputs, api_name="play_plan", **QUIET)
    by_run.click(lambda: notice("Loading the model…"), None, board, **QUIET).then(
        watch, [page.run, env, seed], outputs, api_name="watch", show_progress="hidden"
    )
