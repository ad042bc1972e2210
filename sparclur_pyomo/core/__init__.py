"""Validated inputs and the plain records that every layer shares."""
