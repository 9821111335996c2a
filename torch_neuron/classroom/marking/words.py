"""The words that lectures and textbooks put at the head of a column, in lower case with no spaces.

Each word has the fields that it can mean, the likeliest first. A minus stands for the opposite
sign. A question mark is a meaning that must put at least two steps right to be believed, because
a single value that fits it is more likely to be a slip. An exclamation mark is a meaning that holds
only if another column has taken the first.
"""

OUTPUT_WORDS = (
    "output out o op ŷ yhat y^ ypred ypredicted yout ya yactual prediction predicted pred guess "
    "response result predictedoutput calculatedoutput computedoutput networkoutput neuronoutput "
    "outputs sigmoid tanh relu softmax argmax sign sgn hardlim probability prob"
)
TARGET_WORDS = (
    "target targets t desired desiredoutput desiredresponse targetoutput targetvalue yd yt "
    "ydesired ytarget ytrue true truth label expected expectedoutput correctoutput teacher class"
)
ERROR = ("error", "delta", "loss", "squared_error", "total_loss", "-error?", "-delta?")
WEIGHT, BIAS, THETA = ("weight",), ("bias",), ("theta",)

_LISTS: dict[str, tuple[str, ...]] = {
    "step steps iteration iterations iter it itr trial presentation time timestep no nr number # "
    "stepno stepnumber iterationno iterationnumber updateno k sno slno": ("step",),
    "epoch epochs pass cycle round sweep ep epochno epochnumber": ("epoch",),
    "row pattern sample example instance case point record patternno sampleno": ("row",),
    "x input inputs inputvector inputpattern feature features": ("x",),
    TARGET_WORDS: ("target",),
    "d": ("target", "delta"),
    "net": ("net", "z?"),
    "netinput netin netsum netj sum weightedsum weightedinput summation totalinput total yin ynet "
    "s v u σ ∑ σwx σwixi σxw σxiwi σwx+b wx xw wtx wx+b wtx+b wp+b w1x1+w2x2 x1w1+x2w2 "
    "w1x1+w2x2+b x1w1+x2w2+b logit logits preactivation potential inducedlocalfield localfield "
    "score dotproduct linearcombination linearoutput n i in": ("net", "z"),
    "p": ("net", "output"),
    "z": ("z", "net"),
    "net-θ net-threshold sum-θ": ("z",),
    OUTPUT_WORDS: ("output",),
    "y actual actualoutput actualresponse": ("output", "target!"),
    "a activation act h": ("output", "net", "z"),
    "error err e errors outputerror difference diff residual": ERROR,
    "errorop operror errop": ("delta", "error"),
    "delta δ": ("delta", "-delta?"),
    "errorterm errorsignal errorgradient localgradient gradient grad sensitivity": (
        "delta",
        "gradient",
        "-delta",
        "error",
    ),
    "loss cost l j mse crossentropy ce logloss": ("loss", "total_loss", "squared_error"),
    "totalerror etotal errortotal totalloss sse": ("total_loss", "loss", "squared_error"),
    "squarederror errorsquared sqerror error^2 e^2 se": ("squared_error", "loss"),
    "slope derivative deriv f' σ' g' y' φ' sigmoid'": ("slope",),
    "w weight weights wt weightvector": WEIGHT,
    "b bias wb biasweight wbias biases": BIAS,
    "θ theta threshold": THETA,
    # The problem gives these, or they are no part of the working.
    "lr η eta α alpha rate learningrate momentum μ γ β gain biasinput xb note notes comment "
    "comments remark remarks correct right ok match mistake misclassified update updated converged "
    "stop status action name student id date mark marks": ("ignore",),
}
WORDS = {word: fields for words, fields in _LISTS.items() for word in words.split()}

BEFORE = r"(?<!thresh)old|initial|\binit\b|current|before|\bstart(ing)?\b|\bprev(ious)?\b"
BEFORE += r"|\([ntkp] ?- ?1\)"
AFTER = r"new|final|updated(?= *\S)|(?<=\S) *\(?updated|\bnext\b|after|\bend\b|\([ntkp] ?\+ ?1\)"
# What stands before or after a weight's name to mean its change.
CHANGE = r"^(?:δ|∆|delta|d|changes?(?:in|of|to)?|correction(?:to|of)?)(.+)"
CHANGE += r"|(.+?)(?:changes?|updates?|corrections?|adjustments?)(\d*)$"
