"""Coll-Stream as published, with the base models and generators of its experiments.

J. B. Gomes, M. M. Gaber, P. A. C. Sousa and E. Menasalvas, "Collaborative data stream mining in ubiquitous
environments using dynamic classifier selection", 2013, doi:10.1142/S0219622013500375. Section numbers are its own.
"""
