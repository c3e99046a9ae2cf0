"""The presentation of an evaluation: tables, charts, figures and the HTML report."""
