"""One recipe for each task."""

from sparkprep.tasks.recipe import Recipe
from sparkprep.tasks.recipes.chat import ChatTask, PreferenceTask
from sparkprep.tasks.recipes.classify import Classify, Tag
from sparkprep.tasks.recipes.curate import Curate
from sparkprep.tasks.recipes.lm import Lm, Mlm, SkipGram
from sparkprep.tasks.recipes.retrieval import Retrieval
from sparkprep.tasks.recipes.seq2seq import Seq2Seq

RECIPES: dict[str, type[Recipe]] = {
    recipe.name: recipe
    for recipe in (Classify, Lm, Mlm, SkipGram, Seq2Seq, Tag, ChatTask, PreferenceTask, Retrieval, Curate)
}
