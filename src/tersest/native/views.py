"""What a result calls on to show itself. Each view is imported when it is first wanted."""

from typing import TYPE_CHECKING

from tersest.results.base import Document

if TYPE_CHECKING:
    from pandas import DataFrame


class ResultViews:
    def brief(self, result: Document) -> str:
        from tersest.native.brief import brief

        return brief(result)

    def html(self, result: Document) -> str:
        from tersest.page.fragment import render_fragment
        from tersest.page.wording import section_of

        return render_fragment(section_of(result))

    def frame(self, result: Document, table: str | None) -> "DataFrame":
        from tersest.native.frames import data_frame

        return data_frame(result, table)
