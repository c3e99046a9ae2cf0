"""The joint adjustment of a flight: select pairs, match tie points, and adjust blocks against the map.

SciPy's subpackages are reached as attributes of `scipy`, which loads them on first use. A single photo needs none.
"""
