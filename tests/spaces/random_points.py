from speaker_platform.spaces.distributions import Choice
from speaker_platform.spaces.space import draw


def random_point(space, tasks, generator):
    def choose(distribution):
        if isinstance(distribution, Choice):
            return generator.choice(distribution.values)
        pick = generator.randint if distribution.kind == "int" else generator.uniform
        return pick(distribution.low, distribution.high)

    return draw(space.lineages(space.plan.stages[0])[0], tasks, choose).config
