"""Find the shortest readable prompt that makes a language model produce a text, with a proof."""

from tersest.commands.find import find
