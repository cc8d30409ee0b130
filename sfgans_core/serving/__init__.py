"""Answers a program's feature loads with transformed features."""
