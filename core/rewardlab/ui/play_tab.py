"""Trying a task by hand, from a pasted plan, or with a trained run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gradio as gr

from rewardlab.chat.replies import ReplyReader
from rewardlab.chat.schemas.sketch import sketch
from rewardlab.config import TaskConfig, parse_options
from rewardlab.envs.registry import EnvFactory, env_factory, env_for, is_built_in, spec_of
from rewardlab.episode import Action, Episode
from rewardlab.errors import RewardLabError
from rewardlab.experiment.plans import why_no_plan
from rewardlab.files import compact_json
from rewardlab.rollout.policies.scripted import picture_after
from rewardlab.secret_options import hidden
from rewardlab.store import folder as names
from rewardlab.store.folder import RunRecord
from rewardlab.ui import single_episode
from rewardlab.ui.components import (
    QUIET,
    Page,
    busy,
    env_choice,
    explained,
    failure,
    message,
    notice,
    option_lines,
    panel,
    render,
)
from rewardlab.ui.form.fields import OF_THE_TASK, Fields
from rewardlab.ui.form.values import FormValues
from rewardlab.workers.trust import untrusted_code

OF_THE_FORM, OF_THE_RUN = "The task on the Train tab", "The selected run's task"
_UNSEEDED = "This environment ignores seeds, so each move here replays your actions on a new task."


@dataclass(frozen=True)
class Game:
    """An episode that is played by hand, kept on the server for each page."""

    make_env: EnvFactory
    is_public: bool  # whether a visitor may play it
    seed: int
    actions: tuple[Action, ...] = ()


Board = tuple[str, str, Game | None]  # a message, the board and the game


def _board(game: Game, remarks: Sequence[str] = ()) -> Board:
    spec = spec_of(make_env := game.make_env)
    episode, observation = single_episode.play_by_hand(make_env, game.seed, game.actions)
    played = len(episode.steps) if episode else 0
    over = episode is not None and (episode.steps[-1].done or played >= spec.max_turns)
    shown = render(
        "play",
        spec=spec,
        sketch=sketch,
        seed=game.seed,
        observation=observation,
        episode=episode,
        over=over,
        variants=[] if over else single_episode.action_kinds(spec),
        figures=compact_json(picture_after(make_env, game.seed, game.actions[:played])),
        remarks=[*remarks, *([] if spec.seeded else [_UNSEEDED])],
    )
    return "", shown, game


def _watched(by: str, record: RunRecord, options: Mapping[str, str], episode: Episode) -> str:
    used, figures = hidden({"options": {**record.config.get("options", {}), **options}})["options"], []
    if (
        is_built_in(env := record.config.get("env", ""))
        and spec_of(make_env := env_factory(env, used)).id == episode.env
    ):
        figures = picture_after(make_env, episode.seed, [step.action for step in episode.steps])
    on = ", ".join([record.env_id, *(f"{name}={value}" for name, value in used.items())])
    return render(
        "watched", said=f"{by}, on {on}, seed {episode.seed}.", episode=episode, figures=compact_json(figures)
    )


class Play:
    """The tab's handlers. A mistake changes only the message.

    `setup` is the environment, options, seed and run, then the form's task.
    """

    def __init__(self, page: Page) -> None:
        self._page = page

    def _new_game(self, request: gr.Request, env: str, options: str, seed: str, run: str = "", *task: Any) -> Game:
        given = parse_options(option_lines(options))
        folder = self._page.sources.run(run) if env == OF_THE_RUN else None
        if folder:
            settings = folder.config_with_secrets()
        elif env == OF_THE_FORM and task:
            settings = FormValues.of(OF_THE_TASK, task).source()
        else:
            self._page.access.check_env(env, request)
            settings = {"env": env}
        if not (is_public := is_built_in(settings.get("env"))):
            self._page.access.require_operator(request)
        if folder and (foreign := untrusted_code(folder)):
            raise RewardLabError(f"{run} was not started here. If you trust its code, name it yourself: {foreign[0]}")
        settings = settings | {"options": {**settings.get("options", {}), **given}}
        make_env = single_episode.env_of_run(folder, settings) if folder else env_for(TaskConfig.parse(settings))
        return Game(make_env, is_public, single_episode.parse_seed(seed or ""))

    @explained(outputs=3)
    def begin(self, request: gr.Request, *setup: Any) -> Board:
        return _board(self._new_game(request, *setup))

    @explained(outputs=3)
    def act(self, request: gr.Request, event: gr.EventData, game: Game | None) -> Board:
        if game is None:
            raise RewardLabError("Press New episode first.")
        if not game.is_public:
            self._page.access.require_operator(request)
        spec, given = spec_of(game.make_env), event._data.get("action")
        if (action := ReplyReader(spec).valid_action(given)) is None:
            raise single_episode.refuse_action(spec, given)
        return _board(replace(game, actions=(*game.actions, action)))

    @explained(outputs=3)
    def play_plan(self, request: gr.Request, text: str, *setup: Any) -> Board:
        game = self._new_game(request, *setup)
        if (plan := ReplyReader(spec_of(game.make_env)).plan(text or "")) is None:
            why = why_no_plan(text or "")
            raise RewardLabError(f"Found no plan in the text: {why}. “Show an example plan” gives one to start from.")
        return _board(replace(game, actions=tuple(plan.actions)), plan.dropped)

    @explained(outputs=2)
    def example(self, request: gr.Request, *setup: Any) -> tuple[str, str]:
        game = self._new_game(request, *setup)
        actions = single_episode.example_plan(game.make_env, game.seed)
        return "", "[" + ",\n ".join(map(compact_json, actions)) + "]"

    def watch(self, request: gr.Request, env: str, options: str, seed: str, run: str, *task: Any) -> Iterator[Any]:
        """Show the run's episode on a seed as the model played it, without replaying it."""
        try:
            folder = self._page.sources.run(run)
            record, given = folder.record(), parse_options(option_lines(options))
            number, has_weights = single_episode.parse_seed(seed or ""), (folder / names.ADAPTER).is_dir()
            if not has_weights and (folder / names.EVALUATIONS["post"]).is_file():
                episode, how = single_episode.recorded_episode(folder, number, given), "As recorded by"
            else:
                self._page.access.require_operator(request)
                yield busy(f"Loading {record.model_id or 'the model'}, which then plays"), gr.skip(), gr.skip()
                episode, how = single_episode.play_with_run(folder, number, env, given), "Played by"
            yield "", _watched(f"{how} {run}", record, given, episode), None
        except (RewardLabError, OSError) as error:
            yield failure(error), gr.skip(), gr.skip()


def build(page: Page, fields: Fields) -> None:
    play, game = Play(page), gr.State()
    with gr.Row():
        with gr.Column(scale=1, min_width=280):
            env = env_choice(OF_THE_FORM, OF_THE_RUN, elem_id="play-env")
            options = gr.Textbox(label="Options", placeholder="KEY=VALUE", max_lines=3)
            seed = gr.Textbox("0", label="Episode seed", max_lines=1)
            by_hand = gr.Button("New episode", variant="primary")
            by_run = gr.Button("Watch the selected run play this seed")
            hint = "A JSON array of actions, or a reply that holds one"
            plan = gr.Textbox(label="Or paste a plan", placeholder=hint, lines=3, max_lines=8)
            from_plan, sample = gr.Button("Play the plan"), gr.Button("Show an example plan", size="sm")
        with gr.Column(scale=3, min_width=300):
            said = message("play-message")
            board = panel(notice("Press New episode to play by hand."), elem_id="board")
    setup, outputs = [env, options, seed, page.run, *fields.inputs(OF_THE_TASK)], [said, board, game]
    hidden = {"api_visibility": "undocumented", **QUIET}
    by_hand.click(play.begin, setup, outputs, **hidden)
    board.select(play.act, game, outputs, **hidden)
    from_plan.click(play.play_plan, [plan, *setup], outputs, **hidden)
    sample.click(play.example, setup, [said, plan], **hidden)
    by_run.click(play.watch, setup, outputs, **hidden | {"concurrency_limit": 1})
