"""The examples with which each command's help ends, by purpose. The tests parse them all."""

EXAMPLES = {
    "optbench": {
        "Write an optimizer and a recipe to start from": "optbench init",
        "Run a small bundled study": "optbench run sophia_lm",
        "See a command's options and examples": "optbench run --help",
    },
    "init": {
        "Start here, with an optax optimizer": "optbench init",
        "Start in a new folder, with a PyTorch class": "optbench init my_study --torch",
    },
    "check": {
        "Test your own optimizer": "optbench check my_optimizer.py:MyOptimizer",
        "Hold a port against its original": "optbench check adamw --against torch.optim:AdamW",
    },
    "run": {
        "Compare your optimizer with tuned baselines": (
            "optbench run suite --with my_optimizer.py:MyOptimizer"
        ),
        "See the plan for more seeds, without training": (
            "optbench run my_recipe.yaml --set seeds=10 --dry-run"
        ),
        "Keep the study where another machine can resume it": (
            "optbench run sophia_lm --results s3://lab/results"
        ),
    },
    "status": {
        "Show every study in results/": "optbench status",
        "Give one study's progress to a script": "optbench status results/suite --format json",
    },
    "clean": {
        "See what takes the space, and remove nothing": "optbench clean",
        "Remove only what costs no result": "optbench clean --remove leftovers --remove cache",
        "Give up the runs that were replaced": (
            "optbench clean results/suite --remove earlier --permanently"
        ),
    },
    "compare": {
        "Compare every study in results/": "optbench compare",
        "Ask another question of one study": "optbench compare results/sophia_lm --baseline muon",
        "Compare another tool's logs": (
            "optbench compare logs --pattern '{optimizer}/seed{seed}' --out report"
        ),
        "Draw figures for one column of a paper": (
            "optbench compare results/suite --out paper --width single --show muon"
        ),
    },
    "score": {
        "Score a study against each workload's target": (
            "optbench score results/suite --targets targets.csv"
        ),
    },
    "reproduce": {
        "Retrain and check all the published results": "optbench reproduce",
        "Fail if any data set is missing, as in CI": "optbench reproduce --require-all",
    },
    "doctor": {
        "Test this machine": "optbench doctor",
        "See whether a recipe fits TPUs that are not here": (
            "optbench doctor sophia_lm --topology v5e:2x4"
        ),
    },
    "list": {
        "Show all that is built in": "optbench list",
        "Show the optimizers and their standard searches": "optbench list optimizers",
    },
    "show": {
        "Print a bundled recipe, to copy and edit": "optbench show sophia_lm",
        "See what a change does": "optbench show sophia_lm --with lion --set train.steps=500",
    },
}
