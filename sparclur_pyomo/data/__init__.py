"""Validated inputs. `design/` reads X."""
