"""Finds the variables that keep memory alive, and the lines that store into them.

| module | job |
| --- | --- |
| `search` | decides when to look, looks within a time limit, and tells the core |
| `roots` | the stages of a search: where each starts |
| `garbage` | the objects that only a cycle keeps |
| `reach` | goes from the roots through objects to tensors and arrays |
| `graphs` | goes on from tensors through their autograd graphs |
| `stores` | reads the user's bytecode for the line that stores |
| `places`, `objects` | paths and holdings; how to look into an object |

None of it runs the user's code, or keeps a reference to the user's objects after a search.
"""
