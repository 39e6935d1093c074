"""Okabe and Ito's colours, which stay apart in the common kinds of colour blindness."""

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#777777")
PLAYER_COLOURS = {
    "random": "#777777",
    "constant": "#D55E00",
    "pre": "#E69F00",
    "warm_start": "#CC79A7",
    "post": "#0072B2",
    "expert": "#009E73",
}
